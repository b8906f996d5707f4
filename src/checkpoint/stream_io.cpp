#include "checkpoint/stream_io.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "store/access.hpp"
#include "store/memory_payload.hpp"
#include "store/posix/file_output.hpp"
#include "transfer/transfer.hpp"

namespace railyard::checkpoint {
namespace {

std::vector<std::uint64_t> ends_of(std::span<const Piece> pieces) {
  std::vector<std::uint64_t> ends;
  std::uint64_t end = 0;
  for (const Piece& piece : pieces) ends.push_back(end += piece.length);
  return ends;
}

/// The index of the file range at a position of the logical stream, and the offset in that range.
std::pair<std::size_t, std::uint64_t> find_piece(const std::vector<std::uint64_t>& ends,
                                                 std::uint64_t position) {
  const auto index =
      static_cast<std::size_t>(std::ranges::upper_bound(ends, position) - ends.begin());
  return {index, position - (index == 0 ? 0 : ends[index - 1])};
}

}  // namespace

StreamSums::StreamSums(std::span<Piece> pieces) : pieces_(pieces), ends_(ends_of(pieces)) {}

void StreamSums::add(std::uint64_t position, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto [piece, offset] = find_piece(ends_, position);
    const std::string_view part = bytes.substr(
        0, std::min(ends_[piece] - position, checksum_block_bytes - offset % checksum_block_bytes));
    const Fragment fragment{piece, offset, part.size(), crc32c(part)};
    const std::lock_guard lock(mutex_);
    fragments_[position] = fragment;
    position += part.size();
    bytes.remove_prefix(part.size());
  }
}

void StreamSums::finish() {
  for (Piece& piece : pieces_) piece.checksums.clear();
  for (const auto& [position, fragment] : fragments_) {
    std::vector<std::uint32_t>& checksums = pieces_[fragment.piece].checksums;
    if (fragment.offset % checksum_block_bytes == 0) {
      checksums.push_back(fragment.checksum);
    } else {
      checksums.back() = crc32c_join(checksums.back(), fragment.checksum, fragment.bytes);
    }
  }
}

StreamWriter::StreamWriter(Store& store, std::string folder, std::span<const Piece> pieces)
    : store_(store), folder_(std::move(folder)), pieces_(pieces), ends_(ends_of(pieces)) {
  const auto writer = store.writer("0");
  MemoryPayload nothing("");
  for (const Piece& piece : pieces) {
    const Entry& entry = piece.entry;
    if (entry.type != FileType::file) {
      writer->put(spec_of(entry, folder_ + entry.path), nothing);
      continue;
    }
    make_folders(store.locate(parent_of(folder_ + entry.path)));
    if (::ftruncate(open(piece).get(), static_cast<off_t>(entry.size)) != 0) {
      fail_errno(errno, "write", path_of(piece));
    }
  }
  writer->flush();
}

std::string StreamWriter::path_of(const Piece& piece) const {
  return store_.locate(folder_ + piece.entry.path);
}

Descriptor StreamWriter::open(const Piece& piece) const {
  Descriptor file(
      ::open(path_of(piece).c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file) fail_errno(errno, "write", path_of(piece));
  return file;
}

void StreamWriter::write(std::uint64_t position, std::string_view bytes) const {
  while (!bytes.empty()) {
    const auto [index, offset] = find_piece(ends_, position);
    const Piece& piece = pieces_[index];
    const std::string_view part = bytes.substr(0, piece.length - offset);
    Descriptor file = open(piece);
    file.write_at(piece.offset + offset, part, path_of(piece));
    file.close(path_of(piece));
    position += part.size();
    bytes.remove_prefix(part.size());
  }
}

void make_durable(Store& store, const std::string& folder, std::span<const Piece> pieces,
                  bool as_recorded) {
  const auto writer = store.writer("0");
  for (const Piece& piece : pieces) {
    if (piece.entry.type != FileType::file) continue;
    FileSpec file = spec_of(piece.entry, folder + piece.entry.path);
    file.exact_mode = true;
    if (!as_recorded) file.attributes.reset();
    writer->keep(file);
  }
  writer->flush();
}

void make_folders(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail_errno(error.value(), "make the folder", path);
}

void make_folders_like(const std::string& root, const std::string& model, std::string_view path) {
  const std::string folder = root + std::string(path);
  if (::access(folder.c_str(), F_OK) == 0) return;
  path.empty() ? make_folders(std::string(parent_of(root)))
               : make_folders_like(root, model, parent_of(path));
  struct stat status{};
  const mode_t mode =
      ::stat((model + std::string(path)).c_str(), &status) == 0
          ? mode_in_group({.mode = status.st_mode, .group = status.st_gid}, ::getegid())
          : 0777;
  if (::mkdir(folder.c_str(), (mode & 0777) | S_IRWXU) != 0 && errno != EEXIST)
    fail_errno(errno, "make the folder", folder);
}

void set_mode_and_time(const std::string& path, const Attributes& attributes) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail_errno(errno, "look at", path);
  // EPERM: a file system that has no modes.
  if (::utimensat(AT_FDCWD, path.c_str(), posix::times_of(attributes).data(), 0) != 0 &&
      errno != EPERM) {
    fail_errno(errno, "set the time of", path);
  }
  if (attributes.mode != Attributes::unknown &&
      ::chmod(path.c_str(), mode_in_group(attributes, status.st_gid) & 0777) != 0 &&
      errno != EPERM) {
    fail_errno(errno, "set the mode of", path);
  }
}

}  // namespace railyard::checkpoint
