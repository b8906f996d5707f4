#include "store/posix/file_output.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "store/access.hpp"
#include "store/posix/archive.hpp"
#include "store/posix/folder_calls.hpp"
#include "store/posix/folder_tree.hpp"
#include "store/posix/name_error.hpp"

namespace railyard::posix {
namespace {

constexpr std::string_view hidden_prefix = ".railyard-";
constexpr std::size_t page_bytes = 4096;

void write_around_zeros(std::uint64_t offset, std::string_view bytes, const WindowSink& write) {
  for (std::size_t start = 0; start < bytes.size();) {
    std::size_t end = start;
    while (end < bytes.size() && !is_all_zeros(bytes.substr(end, page_bytes))) end += page_bytes;
    if (end > start) write(offset + start, bytes.substr(start, end - start));
    start = end + page_bytes;
  }
}

bool is_sparse(const FileSpec& file) { return file.attributes && file.attributes->sparse; }

// Whether the mode tells the group from others, and so depends on which group that is.
bool depends_on_group(const Attributes& attributes) {
  return (attributes.mode >> 3 & S_IRWXO) != (attributes.mode & S_IRWXO);
}

// The owner and the group may be others now, so rights and set-id bits stay only if they mean what
// they meant before.
mode_t final_mode(const Descriptor& output, const FileSpec& file, const Attributes& attributes) {
  struct stat status{};
  status.st_uid = Attributes::unknown;
  status.st_gid = attributes.group;
  if (depends_on_group(attributes) || (attributes.mode & (S_ISUID | S_ISGID)) != 0)
    ::fstat(output.get(), &status);
  mode_t mode = mode_in_group(attributes, status.st_gid) & 07777;
  if (file.type == FileType::file) {
    if ((mode & S_ISUID) != 0 && attributes.owner != status.st_uid) mode &= ~S_ISUID;
    if ((mode & S_ISGID) != 0 && attributes.group != status.st_gid) mode &= ~S_ISGID;
  }
  return mode;
}

}  // namespace

std::string temporary_prefix(std::string_view transfer_id) {
  // Use only the part of the id that stands for the source and the destination, so that a transfer
  // also finds the files that earlier runs left.
  return fmt::format("{}{}.", hidden_prefix, transfer_id.substr(0, 16));
}

mode_t creation_mode(const FileSpec& file, const Descriptor* parent) {
  const bool folder = file.type == FileType::folder;
  mode_t mode = folder ? 0777 : 0666;
  if (file.attributes && file.attributes->mode != Attributes::unknown) {
    gid_t group = file.attributes->group;
    if (depends_on_group(*file.attributes)) {
      struct stat above{};
      const bool inherits = parent != nullptr && ::fstat(parent->get(), &above) == 0 &&
                            (above.st_mode & S_ISGID) != 0;
      group = inherits ? above.st_gid : ::getegid();
    }
    mode = (mode_in_group(*file.attributes, group) & 0777) | (folder ? 0700 : 0600);
    // It may inherit an ACL that its source lacks. A rerun knows the root by its mode, so that
    // loses the ACL instead, as soon as it is made.
    if (file.archive && !(folder && file.key.empty())) mode = folder ? 0700 : 0600;
  }
  return file.read_only && !folder ? mode & 0555 : mode;
}

void check_size_limit(std::uint64_t size, std::string_view path) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    fail_errno(EFBIG, "write", path);
  }
}

Descriptor create_temporary(const Descriptor& folder, const std::string& name, const FileSpec& file,
                            SharedWith group, std::string_view path) {
  check_size_limit(file.size, path);
  const mode_t mode = creation_mode(file, &folder);
  Descriptor output(
      ::openat(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!output && errno == ENOENT) throw TransferStateLost(path);
  if (!output) fail_errno(errno, "create", path);
  if (group) share_file(output, mode, path);
  return output;
}

void set_size(const Descriptor& output, std::uint64_t size, std::string_view path) {
  if (::ftruncate(output.get(), static_cast<off_t>(size)) != 0) fail_errno(errno, "extend", path);
}

void write_payload(const Context& context, const Descriptor& output, const FileSpec& file,
                   std::uint64_t offset, Payload& payload, std::string_view path,
                   ParallelWrites* parallel) {
  if (is_sparse(file) && payload.is_hole()) return;
  const WindowSink write_at = [&](std::uint64_t place, std::string_view bytes) {
    parallel != nullptr ? parallel->write(output, place, bytes, path)
                        : output.write_at(place, bytes, path);
  };
  const auto write = [&](std::uint64_t done, std::string_view bytes) {
    throw_if_stopped(context.stop);
    is_sparse(file) ? write_around_zeros(offset + done, bytes, write_at)
                    : write_at(offset + done, bytes);
  };
  if (const auto ready = payload.in_memory()) return write(0, *ready);
  const Buffer window = context.buffers.acquire(
      std::min({payload.size(), payload.stream_window_bytes(), context.buffers.fair_bytes()}),
      context.stop);
  payload.stream(window.span(), write);
}

std::array<timespec, 2> times_of(const Attributes& attributes) {
  if (attributes.modified_ns == Attributes::unknown_time)
    return {{{0, UTIME_OMIT}, {0, UTIME_OMIT}}};
  const Duration time(attributes.modified_ns);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  // File systems on libfuse 2 report success, but set neither time unless both are given.
  return {{{0, UTIME_NOW}, {seconds.count(), (time - seconds).count()}}};
}

void apply_attributes(const Descriptor& output, const FileSpec& file, std::string_view path) {
  if (!file.attributes) return;
  const Attributes& attributes = *file.attributes;
  if (file.archive) set_owner_and_attributes(output, file, path);
  if (::futimens(output.get(), times_of(attributes).data()) != 0 &&
      !is_refusal_of_attribute(errno)) {
    fail_errno(errno, "set the time of", path);
  }
  // The provenance records the time, so it is set after the time. It is set before the mode, which
  // may forbid setting it.
  if (!file.provenance.empty()) set_provenance(output, file.provenance);
  if (file.exact_mode && attributes.mode != Attributes::unknown &&
      ::fchmod(output.get(), final_mode(output, file, attributes)) != 0 &&
      !is_refusal_of_attribute(errno)) {
    fail_errno(errno, "set the mode of", path);
  }
  if (file.archive) set_acls(output, file, path);
}

void keep_time(const Descriptor& folder, const FileSpec& file) {
  if (!file.attributes || file.attributes->modified_ns == Attributes::unknown_time) return;
  const std::string name = leaf_of(file.key);
  const auto times = times_of(*file.attributes);
  struct stat status{};
  refresh_status(folder.get(), name.c_str(), AT_SYMLINK_NOFOLLOW);
  if (::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      status.st_mtim.tv_sec != times[1].tv_sec)
    ::utimensat(folder.get(), name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

void rename_into_place(const Descriptor& folder, const std::string& temporary, std::string_view key,
                       std::string_view path) {
  if (::renameat(folder.get(), temporary.c_str(), folder.get(), leaf_of(key).c_str()) == 0) return;
  if (errno == ENOENT) throw TransferStateLost(path);
  fail_on_name(errno, "write", path);
}

UploadHandle UploadHandle::parse(std::string_view upload, std::string_view path) {
  UploadHandle handle;
  try {
    handle = decode<UploadHandle>(upload, path);
  } catch (const Error&) {
    throw TransferStateLost(path);
  }
  if (!handle.name.starts_with(hidden_prefix) || handle.name.find('/') != std::string::npos) {
    throw TransferStateLost(path);
  }
  return handle;
}

}  // namespace railyard::posix
