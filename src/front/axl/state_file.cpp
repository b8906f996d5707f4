// A state file is the line "railyard-axl FORMAT CRC32C", then the StoredState that the checksum
// covers.

#include "front/axl/state_file.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "front/axl/failure.hpp"
#include "railyard/error.hpp"

namespace railyard::axl {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::string_view signature = "railyard-axl 2 ";
constexpr std::string_view format_1_signature = "railyard-axl 1 ";
constexpr std::uint64_t max_state_bytes = gib;

struct StoredPair : FilePair {
  static void fields(auto& self, auto& codec) { codec(self.source, self.destination); }
};

struct StoredState {
  bool synchronous = false;
  bool keep_attributes = false;
  Stage stage = Stage::created;
  std::vector<std::vector<StoredPair>> files_of_ranks;

  static void fields(auto& self, auto& codec) {
    codec(self.synchronous, self.keep_attributes, self.stage, self.files_of_ranks);
  }
};

std::string heading_for(std::string_view body, std::string_view start = signature) {
  return fmt::format("{}{:08x}\n", start, crc32c(body));
}

[[noreturn]] void refuse_state(const std::string& source, bool is_ours) {
  refuse("the state file {} is damaged{}; remove it and add the files again", source,
         is_ours ? "" : ", or in a format that this Railyard does not know");
}

void check(bool worked, std::string_view action, const std::string& path) {
  if (worked) return;
  const std::string cause = std::generic_category().message(errno);
  refuse("cannot {} {}: {}; check the path and its file system", action, path, cause);
}

// The name is fixed, so that killed writers leave at most one temporary file behind.
std::string temp_path_of(const std::string& path) { return path + ".new"; }

}  // namespace

std::string encode(const State& state) {
  StoredState stored{state.synchronous, state.keep_attributes, state.stage};
  for (const FileList& file_list : state.files_of_ranks) {
    auto& pairs = stored.files_of_ranks.emplace_back();
    for (const FilePair& pair : file_list) pairs.push_back({pair});
  }
  const std::string body = railyard::encode(stored);
  return heading_for(body) + body;
}

State decode(const std::string& bytes, const std::string& source) {
  const std::string_view body = std::string_view(bytes).substr(bytes.find('\n') + 1);
  const std::string_view start =
      bytes.starts_with(format_1_signature) ? format_1_signature : signature;
  if (!bytes.starts_with(heading_for(body, start))) refuse_state(source, bytes.starts_with(start));
  StoredState stored;
  try {
    stored = start == signature ? railyard::decode<StoredState>(body, source)
                                : format1::decode<StoredState>(body, source);
  } catch (const Error&) {
    refuse_state(source, true);
  }
  if (stored.stage > Stage::cancelled) refuse_state(source, true);
  State state{stored.synchronous, stored.keep_attributes, stored.stage};
  for (const auto& pairs : stored.files_of_ranks)
    state.files_of_ranks.emplace_back(pairs.begin(), pairs.end());
  return state;
}

std::optional<State> read_state_file(const std::string& path) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::no_such_file_or_directory) return std::nullopt;
  errno = error.value();
  check(!error, "read the state file", path);
  if (size > max_state_bytes) refuse_state(path, false);
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  check(file != nullptr, "read the state file", path);
  std::string bytes(size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, size, file.get()));
  check(std::ferror(file.get()) == 0, "read the state file", path);
  return decode(bytes, path);
}

void write_state_file(const std::string& path, const State& state) {
  const std::string bytes = encode(state);
  if (bytes.size() > max_state_bytes) {
    refuse("the state file {} would pass the limit of 1 GiB; split the transfer", path);
  }
  const std::string temp_path = temp_path_of(path);
  File file(std::fopen(temp_path.c_str(), "wbe"), std::fclose);
  check(file && std::fwrite(bytes.data(), bytes.size(), 1, file.get()) == 1 &&
            std::fflush(file.get()) == 0 && ::fsync(::fileno(file.get())) == 0 &&
            std::fclose(file.release()) == 0 && std::rename(temp_path.c_str(), path.c_str()) == 0,
        "write the state file", path);
  sync_folder_of(path);
}

void remove_state_file(const std::string& path) {
  for (const std::string& file : {temp_path_of(path), path}) {
    check(::unlink(file.c_str()) == 0 || errno == ENOENT, "remove the state file", file);
  }
  sync_folder_of(path);
}

void sync_folder_of(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  const File handle(std::fopen(folder.c_str(), "re"), std::fclose);
  // A folder that is writable but not readable cannot be opened, and so cannot be synced.
  if (!handle && (errno == EACCES || errno == ENOENT)) return;
  check(handle && ::fsync(::fileno(handle.get())) == 0, "sync", folder);
}

}  // namespace railyard::axl
