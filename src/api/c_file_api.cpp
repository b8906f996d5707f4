#include <algorithm>
#include <cerrno>
#include <utility>

#include "api/c_call.hpp"
#include "api/posix_status.hpp"
#include "base/error.hpp"
#include "railyard/file_system.hpp"
#include "railyard/fs.h"
#include "railyard/text.hpp"

// NOLINTBEGIN(readability-identifier-naming): the header's names
struct railyard_fs {
  railyard::FileSystem files;
  bool commits_at_end;
};

struct railyard_file {
  railyard::File file;
};

struct railyard_dir {
  static constexpr std::size_t entries_at_once = 1024;

  railyard::FileSystem files;
  std::string path;
  std::vector<railyard::FolderEntry> entries;
  std::size_t next = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace railyard {
namespace {

const FileSystem& files_of(railyard_fs* fs) { return non_null(fs, "fs")->files; }
const File& file_of(railyard_file* file) { return non_null(file, "file")->file; }
const char* c_path(const char* path) { return non_null(path, "path"); }

std::span<const iovec> c_vector(const iovec* pieces, std::size_t count) {
  return {count == 0 ? nullptr : non_null(pieces, "iovec"), count};
}

void refuse_unknown_flags(unsigned flags, unsigned known) {
  if ((flags & ~known) == 0) return;
  refuse_call(EINVAL, ErrorKind::invalid, fmt::format("there is no flag {:#x}", flags & ~known));
}

FileSystemOptions options_from(const railyard_fs_options& given) {
  constexpr unsigned policies = RAILYARD_FS_WRITE_BACK | RAILYARD_FS_ON_REQUEST;
  refuse_unknown_flags(given.flags, RAILYARD_FS_READ_ONLY | RAILYARD_FS_NO_CREATE | policies);
  if ((given.flags & policies) == policies) {
    refuse_call(EINVAL, ErrorKind::invalid,
                "RAILYARD_FS_WRITE_BACK and RAILYARD_FS_ON_REQUEST exclude each other; use one");
  }
  FileSystemOptions options;
  if (given.version != nullptr) options.version = given.version;
  options.read_only = (given.flags & RAILYARD_FS_READ_ONLY) != 0 || !options.version.empty();
  options.create = (given.flags & RAILYARD_FS_NO_CREATE) == 0;
  if ((given.flags & RAILYARD_FS_WRITE_BACK) != 0) options.commits = CommitPolicy::write_back;
  if ((given.flags & RAILYARD_FS_ON_REQUEST) != 0) options.commits = CommitPolicy::on_request;
  if (given.staging != nullptr) options.staging = given.staging;
  if (given.staging_bytes != 0) options.staging_bytes = given.staging_bytes;
  return options;
}

Status existing_status(railyard_fs* fs, const char* path) {
  if (auto status = files_of(fs).status(c_path(path))) return *status;
  refuse_call(ENOENT, ErrorKind::not_found, fmt::format("{} does not exist; check the path", path));
}

std::string existing_attribute(railyard_fs* fs, const char* path, const char* name) {
  auto found = files_of(fs).attributes(c_path(path)).extract(non_null(name, "name"));
  if (found) return found.mapped();
  refuse_call(ENODATA, ErrorKind::not_found, fmt::format("{} has no attribute {}", path, name));
}

void hand_over(std::string_view result, void* buffer, std::size_t* bytes) {
  const std::size_t room = std::exchange(*non_null(bytes, "bytes"), result.size());
  if (buffer == nullptr) return;
  if (result.size() > room) {
    refuse_call(ERANGE, ErrorKind::invalid,
                fmt::format("a buffer of {} bytes is too small; give {}", room, result.size()));
  }
  std::ranges::copy(result, static_cast<char*>(buffer));
}

int c_change(railyard_fs* fs, const char* path, const StatusChange& change) {
  return c_call([&] { files_of(fs).change_status(c_path(path), change); });
}

}  // namespace
}  // namespace railyard

using namespace railyard;

int railyard_fs_connect(const char* container, const railyard_fs_options* options,
                        railyard_fs** fs) {
  return c_call([&] {
    *non_null(fs, "fs") = nullptr;
    const railyard_fs_options given = options != nullptr ? *options : railyard_fs_options{};
    const FileSystemOptions chosen = options_from(given);
    *fs = new railyard_fs{
        FileSystem(non_null(container, "container"), chosen, settings_from(given.settings)),
        !chosen.read_only && chosen.commits != CommitPolicy::on_request};
  });
}

int railyard_fs_disconnect(railyard_fs* fs) {
  return c_call([&] {
    const std::unique_ptr<railyard_fs> owned(fs);
    if (owned && owned->commits_at_end) owned->files.commit();
  });
}

int railyard_fs_commit(railyard_fs* fs) {
  return c_call([&] { files_of(fs).commit(); });
}

int railyard_fs_open(railyard_fs* fs, const char* path, int flags, mode_t mode,
                     railyard_file** file) {
  return c_call([&] {
    *non_null(file, "file") = nullptr;
    if ((flags & O_APPEND) != 0) {
      refuse_call(EINVAL, ErrorKind::invalid, "there is no O_APPEND; use railyard_file_append");
    }
    *file = new railyard_file{files_of(fs).open(c_path(path), flags, {.mode = mode & ALLPERMS})};
  });
}

int railyard_file_close(railyard_file* file) {
  return c_call([&] {
    const std::unique_ptr<railyard_file> owned(file);
    if (owned) owned->file.close();
  });
}

int railyard_file_read(railyard_file* file, uint64_t offset, void* buffer, size_t bytes,
                       size_t* count) {
  const iovec only{buffer, bytes};
  return railyard_file_readv(file, offset, &only, 1, count);
}

int railyard_file_readv(railyard_file* file, uint64_t offset, const iovec* buffers,
                        size_t buffer_count, size_t* count) {
  return c_call([&] {
    *non_null(count, "count") = 0;
    std::vector<std::span<char>> spans;
    for (const iovec& buffer : c_vector(buffers, buffer_count)) {
      if (buffer.iov_len == 0) continue;
      spans.emplace_back(static_cast<char*>(non_null(buffer.iov_base, "buffer")), buffer.iov_len);
    }
    *count = file_of(file).read(offset, spans);
  });
}

int railyard_file_write(railyard_file* file, uint64_t offset, const void* data, size_t bytes) {
  return c_call([&] { file_of(file).write(offset, c_bytes(data, bytes)); });
}

int railyard_file_writev(railyard_file* file, uint64_t offset, const iovec* pieces,
                         size_t piece_count) {
  return c_call([&] {
    std::vector<std::string_view> views;
    for (const iovec& piece : c_vector(pieces, piece_count)) {
      views.push_back(c_bytes(piece.iov_base, piece.iov_len));
    }
    file_of(file).write(offset, views);
  });
}

int railyard_file_append(railyard_file* file, const void* data, size_t bytes, uint64_t* offset) {
  return c_call([&] {
    const std::uint64_t place = file_of(file).append(c_bytes(data, bytes));
    if (offset != nullptr) *offset = place;
  });
}

int railyard_file_truncate(railyard_file* file, uint64_t bytes) {
  return c_call([&] { file_of(file).truncate(bytes); });
}

int railyard_file_sync(railyard_file* file) {
  return c_call([&] { file_of(file).sync(); });
}

int railyard_file_stat(railyard_file* file, struct stat* status) {
  return c_call([&] { *non_null(status, "status") = to_stat(file_of(file).status()); });
}

int railyard_file_lock(railyard_file* file, uint64_t offset, uint64_t bytes, unsigned flags) {
  return c_call([&] {
    refuse_unknown_flags(flags, RAILYARD_LOCK_SHARED | RAILYARD_LOCK_NO_WAIT | RAILYARD_LOCK_FLOCK);
    const LockOptions options{(flags & RAILYARD_LOCK_SHARED) == 0, offset, bytes,
                              (flags & RAILYARD_LOCK_FLOCK) != 0};
    if ((flags & RAILYARD_LOCK_NO_WAIT) == 0) return file_of(file).lock(options);
    if (!file_of(file).try_lock(options))
      throw FileError(ErrorKind::conflict, "the file is locked; wait, or try again later", EAGAIN);
  });
}

int railyard_file_unlock(railyard_file* file, uint64_t offset, uint64_t bytes, unsigned flags) {
  return c_call([&] {
    refuse_unknown_flags(flags, RAILYARD_LOCK_FLOCK);
    file_of(file).unlock({.offset = offset, .bytes = bytes, .flock = flags != 0});
  });
}

int railyard_fs_stat(railyard_fs* fs, const char* path, struct stat* status) {
  return c_call([&] { *non_null(status, "status") = to_stat(existing_status(fs, path)); });
}

int railyard_fs_mkdir(railyard_fs* fs, const char* path, mode_t mode) {
  return c_call([&] { files_of(fs).make_folder(c_path(path), {.mode = mode & ALLPERMS}); });
}

int railyard_fs_rmdir(railyard_fs* fs, const char* path) {
  return c_call([&] { files_of(fs).remove_folder(c_path(path)); });
}

int railyard_fs_unlink(railyard_fs* fs, const char* path) {
  return c_call([&] { files_of(fs).remove_file(c_path(path)); });
}

int railyard_fs_symlink(railyard_fs* fs, const char* target, const char* path) {
  return c_call([&] { files_of(fs).make_link(c_path(path), non_null(target, "target")); });
}

int railyard_fs_link(railyard_fs* fs, const char* from, const char* to) {
  return c_call([&] { files_of(fs).make_hard_link(non_null(from, "from"), non_null(to, "to")); });
}

int railyard_fs_rename(railyard_fs* fs, const char* from, const char* to, unsigned flags) {
  return c_call([&] {
    refuse_unknown_flags(flags, RAILYARD_RENAME_NO_REPLACE);
    files_of(fs).rename(non_null(from, "from"), non_null(to, "to"), flags == 0);
  });
}

int railyard_fs_opendir(railyard_fs* fs, const char* path, railyard_dir** dir) {
  return c_call([&] {
    *non_null(dir, "dir") = nullptr;
    auto first = files_of(fs).list(c_path(path), nullptr, railyard_dir::entries_at_once);
    *dir = new railyard_dir{fs->files, path, std::move(first)};
  });
}

int railyard_dir_read(railyard_dir* dir, const char** name, struct stat* status) {
  return c_call([&] {
    *non_null(name, "name") = nullptr;
    if (non_null(dir, "dir")->next == railyard_dir::entries_at_once) {
      dir->entries =
          dir->files.list(dir->path, &dir->entries.back(), railyard_dir::entries_at_once);
      dir->next = 0;
    }
    if (dir->next == dir->entries.size()) return;
    const FolderEntry& entry = dir->entries[dir->next++];
    *name = entry.name.c_str();
    if (status != nullptr) *status = to_stat(entry.status);
  });
}

int railyard_dir_close(railyard_dir* dir) {
  return c_call([&] { delete dir; });
}

int railyard_fs_chmod(railyard_fs* fs, const char* path, mode_t mode) {
  return c_change(fs, path, {.mode = mode & ALLPERMS});
}

int railyard_fs_chown(railyard_fs* fs, const char* path, uid_t owner, gid_t group) {
  StatusChange change;
  if (owner != static_cast<uid_t>(-1)) change.owner = owner;
  if (group != static_cast<gid_t>(-1)) change.group = group;
  return c_change(fs, path, change);
}

int railyard_fs_set_mtime(railyard_fs* fs, const char* path, int64_t nanoseconds_since_1970) {
  return c_change(fs, path,
                  {.modified = Timestamp(std::chrono::nanoseconds(nanoseconds_since_1970))});
}

int railyard_fs_setxattr(railyard_fs* fs, const char* path, const char* name, const void* value,
                         size_t bytes) {
  return c_call([&] {
    files_of(fs).set_attribute(c_path(path), non_null(name, "name"), c_bytes(value, bytes));
  });
}

int railyard_fs_removexattr(railyard_fs* fs, const char* path, const char* name) {
  return c_call([&] {
    existing_attribute(fs, path, name);
    fs->files.set_attribute(path, name, std::nullopt);
  });
}

int railyard_fs_readlink(railyard_fs* fs, const char* path, char* buffer, size_t* bytes) {
  return c_call([&] {
    const Status status = existing_status(fs, path);
    if (status.type != FileType::link) {
      refuse_call(EINVAL, ErrorKind::invalid, fmt::format("{} is not a symbolic link", path));
    }
    hand_over(status.link_target + '\0', buffer, bytes);
  });
}

int railyard_fs_getxattr(railyard_fs* fs, const char* path, const char* name, void* buffer,
                         size_t* bytes) {
  return c_call([&] { hand_over(existing_attribute(fs, path, name), buffer, bytes); });
}

int railyard_fs_listxattr(railyard_fs* fs, const char* path, char* buffer, size_t* bytes) {
  return c_call([&] {
    std::string names;
    for (const auto& [name, value] : files_of(fs).attributes(c_path(path))) names += name + '\0';
    hand_over(names, buffer, bytes);
  });
}
