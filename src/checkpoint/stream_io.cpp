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

std::vector<std::uint64_t> ends_of(std::span<const FileRange> ranges) {
  std::vector<std::uint64_t> ends;
  std::uint64_t end = 0;
  for (const FileRange& range : ranges) ends.push_back(end += range.length);
  return ends;
}

/// The index of the file range at a position of the logical stream, and the offset in that range.
std::pair<std::size_t, std::uint64_t> find_range(const std::vector<std::uint64_t>& ends,
                                                 std::uint64_t position) {
  const auto index =
      static_cast<std::size_t>(std::ranges::upper_bound(ends, position) - ends.begin());
  return {index, position - (index == 0 ? 0 : ends[index - 1])};
}

}  // namespace

StreamSums::StreamSums(std::span<FileRange> ranges) : ranges_(ranges), ends_(ends_of(ranges)) {
  for (FileRange& range : ranges) {
    range.checksums.assign(divide_up(range.length, checksum_block_bytes), 0);
    range.hashes.assign(range.checksums.size(), {});
  }
}

void StreamSums::add(std::uint64_t position, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto [index, offset] = find_range(ends_, position);
    FileRange& range = ranges_[index];
    const std::size_t number = offset / checksum_block_bytes;
    const std::uint64_t in_block = offset % checksum_block_bytes;
    const std::uint64_t block_bytes =
        std::min(checksum_block_bytes, range.length - (offset - in_block));
    const std::string_view piece = bytes.substr(0, block_bytes - in_block);
    const std::uint32_t checksum = crc32c(piece);

    const std::lock_guard lock(mutex_);
    auto block = open_.find(position - in_block);
    if (block == open_.end())
      block = open_.emplace(position - in_block, OpenBlock{BlockHasher(block_bytes)}).first;
    block->second.checksums_and_sizes[in_block] = {checksum, piece.size()};
    if (block->second.hasher.add(in_block, piece)) {
      range.hashes[number] = block->second.hasher.value();
      for (const auto& [start, part] : block->second.checksums_and_sizes)
        range.checksums[number] = crc32c_join(range.checksums[number], part.first, part.second);
      open_.erase(block);
    }
    position += piece.size();
    bytes.remove_prefix(piece.size());
  }
}

StreamWriter::StreamWriter(Store& store, std::string folder, std::span<const FileRange> ranges)
    : store_(store), folder_(std::move(folder)), ranges_(ranges), ends_(ends_of(ranges)) {
  const auto writer = store.writer("0");
  MemoryPayload nothing("");
  for (const FileRange& range : ranges) {
    const Entry& entry = range.entry;
    if (entry.type != FileType::file) {
      writer->put(spec_of(entry, folder_ + entry.path), nothing);
      continue;
    }
    make_folders(store.url(parent_of(folder_ + entry.path)));
    if (::ftruncate(open(range).get(), static_cast<off_t>(entry.size)) != 0) {
      fail_errno(errno, "write", path_of(range));
    }
  }
  writer->flush();
}

std::string StreamWriter::path_of(const FileRange& range) const {
  return store_.url(folder_ + range.entry.path);
}

Descriptor StreamWriter::open(const FileRange& range) const {
  Descriptor file(
      ::open(path_of(range).c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file) fail_errno(errno, "write", path_of(range));
  return file;
}

void StreamWriter::write(std::uint64_t position, std::string_view bytes) const {
  while (!bytes.empty()) {
    const auto [index, offset] = find_range(ends_, position);
    const FileRange& range = ranges_[index];
    const std::string_view part = bytes.substr(0, range.length - offset);
    Descriptor file = open(range);
    file.write_at(range.offset + offset, part, path_of(range));
    file.close(path_of(range));
    position += part.size();
    bytes.remove_prefix(part.size());
  }
}

void make_durable(Store& store, const std::string& folder, std::span<const FileRange> ranges,
                  bool as_recorded) {
  const auto writer = store.writer("0");
  for (const FileRange& range : ranges) {
    if (range.entry.type != FileType::file) continue;
    FileSpec file = spec_of(range.entry, folder + range.entry.path);
    file.exact_mode = true;
    if (!as_recorded) file.attributes.reset();
    writer->sync_existing(file);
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
