// A state file is the line "railyard-axl FORMAT CRC32C", then the CBOR that the checksum covers.

#include "front/axl/state_file.hpp"

#include <isa-l/crc.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "front/axl/failure.hpp"

namespace railyard {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FilePair, source, destination)

namespace axl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(State, synchronous, keep_attributes, stage, shares)

namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::string_view signature = "railyard-axl 1 ";

std::string heading_for(std::string body) {
  auto* bytes = reinterpret_cast<unsigned char*>(body.data());
  return fmt::format("{}{:08x}\n", signature,
                     ~crc32_iscsi(bytes, static_cast<int>(body.size()), ~0U));
}

void check(bool worked, std::string_view action, const std::string& path) {
  if (worked) return;
  const std::string cause = std::generic_category().message(errno);
  refuse("cannot {} {}: {}; check the path and its file system", action, path, cause);
}

// One name for every attempt, so that killed writers leave no more than one file behind.
std::string draft_of(const std::string& path) { return path + ".new"; }

}  // namespace

std::string encode(const State& state) {
  std::string body;
  nlohmann::json::to_cbor(state, body);
  return heading_for(body) + body;
}

State decode(const std::string& bytes, const std::string& source) {
  const std::string body = bytes.substr(bytes.find('\n') + 1);
  if (!bytes.starts_with(heading_for(body))) {
    refuse("the state file {} is damaged{}; remove it and add the files again", source,
           bytes.starts_with(signature) ? "" : ", or in a format that this Railyard does not know");
  }
  return nlohmann::json::from_cbor(body).get<State>();
}

std::optional<State> read_state_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file && errno == ENOENT) return std::nullopt;
  check(file != nullptr, "read the state file", path);
  std::string bytes;
  std::array<char, BUFSIZ> buffer{};
  while (std::feof(file.get()) == 0) {
    bytes.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    check(std::ferror(file.get()) == 0, "read the state file", path);
  }
  return decode(bytes, path);
}

void write_state_file(const std::string& path, const State& state) {
  const std::string bytes = encode(state);
  const std::string draft = draft_of(path);
  File file(std::fopen(draft.c_str(), "wbe"), std::fclose);
  check(file && std::fwrite(bytes.data(), bytes.size(), 1, file.get()) == 1 &&
            std::fflush(file.get()) == 0 && ::fsync(::fileno(file.get())) == 0 &&
            std::fclose(file.release()) == 0 && std::rename(draft.c_str(), path.c_str()) == 0,
        "write the state file", path);
  sync_folder_of(path);
}

void remove_state_file(const std::string& path) {
  for (const std::string& file : {draft_of(path), path}) {
    check(::unlink(file.c_str()) == 0 || errno == ENOENT, "remove the state file", file);
  }
  sync_folder_of(path);
}

void sync_folder_of(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  const File handle(std::fopen(folder.c_str(), "re"), std::fclose);
  // A drop box may be written but not read, and then cannot be synced.
  if (!handle && (errno == EACCES || errno == ENOENT)) return;
  check(handle && ::fsync(::fileno(handle.get())) == 0, "sync", folder);
}

}  // namespace axl
}  // namespace railyard
