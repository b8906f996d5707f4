#include "store/posix/folder_check.hpp"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "io/parallel.hpp"
#include "store/archive_spec.hpp"
#include "store/posix/acl.hpp"
#include "store/posix/file_output.hpp"
#include "store/posix/file_system_kind.hpp"
#include "store/posix/posix_store.hpp"

namespace railyard::posix {
namespace {

constexpr std::size_t racers = 8;
constexpr int races = 8;

// Each racer has a store of its own, as a process would.
bool has_one_winner(const std::string& scratch, const std::string& key, const Context& context) {
  std::atomic<int> wins = 0;
  std::atomic<std::size_t> winner = 0;
  parallel_for(racers, racers, [&](std::size_t racer) {
    if (!open_store(scratch, context)->create(key, std::to_string(racer))) return;
    ++wins;
    winner = racer;
  });
  return wins == 1 && open_store(scratch, context)->get(key) == std::to_string(winner);
}

// Some file systems accept a mode or a time and drop it, so each is read back.
struct stat fresh_status(const Descriptor& file, std::string_view path) {
  refresh_status(file.get(), "", 0);
  return status_of(file, path);
}

bool keeps_mode(const Descriptor& file, mode_t mode, std::string_view path) {
  return ::fchmod(file.get(), mode) == 0 && (fresh_status(file, path).st_mode & 0777) == mode;
}

bool keeps_time(const Descriptor& file, std::string_view path) {
  const auto times = times_of({.modified_ns = 1'000'000'000'000'000'000});
  return ::futimens(file.get(), times.data()) == 0 &&
         fresh_status(file, path).st_mtim.tv_sec == times[1].tv_sec;
}

bool keeps_extended_attribute(const Descriptor& file, const char* name, std::string_view value) {
  return ::fsetxattr(file.get(), name, value.data(), value.size(), 0) == 0 &&
         ::fgetxattr(file.get(), name, nullptr, 0) == std::ssize(value);
}

bool excludes_by_lock(const Descriptor& file, const std::string& path) {
  const Descriptor rival(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return ::fcntl(file.get(), F_OFD_SETLK, &whole) == 0 &&
         ::fcntl(rival.get(), F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
}

FileSystemCheck try_calls(const std::string& scratch) {
  const std::string path = scratch + "/file";
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) fail_errno(errno, "create", path);
  const Descriptor folder(::open(scratch.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) fail_errno(errno, "open the folder", scratch);
  const FileSystemKind kind(folder);
  // The mask makes it more than a mode.
  const std::string acl =
      encode_acl({{ACL_USER_OBJ, 6}, {ACL_GROUP_OBJ, 0}, {ACL_MASK, 4}, {ACL_OTHER, 0}});
  return {.kind = kind.name(),
          .local = kind.is_local(),
          .modes = keeps_mode(file, 0640, path) && keeps_mode(file, 0600, path),
          .times = keeps_time(file, path),
          .symbolic_links = ::symlinkat("file", folder.get(), "symbolic") == 0,
          .hard_links = ::linkat(folder.get(), "file", folder.get(), "hard", 0) == 0,
          .extended_attributes = keeps_extended_attribute(file, "user.railyard.check", "yes"),
          .acls = keeps_extended_attribute(file, access_acl_name, acl) ||
                  ::fgetxattr(file.get(), nfs4_acl_name, nullptr, 0) > 0,
          .locks = excludes_by_lock(file, path),
          .folder_sync = ::fsync(folder.get()) == 0,
          .trusts_syncfs = kind.has_sound_syncfs(),
          .trusts_holes = kind.has_sound_holes()};
}

std::vector<Finding> findings_of(const FileSystemCheck& found, bool create_if_absent) {
  std::vector<Finding> findings;
  const auto unless = [&](bool is_well, Finding finding) {
    if (!is_well) findings.push_back(std::move(finding));
  };
  unless(create_if_absent,
         {true, "a race to create one name did not have exactly one winner, so commits can be lost",
          "keep containers on another file system"});
  unless(found.modes, {false, "modes are not kept, so a copy may be more open than its source",
                       "restrict access by the mount's options, or keep private data elsewhere"});
  unless(found.times, {false, "times are not kept, so an interrupted transfer may start over",
                       "look for a mount option that allows setting times"});
  unless(found.symbolic_links,
         {false, "symbolic links cannot be made, so a tree that has one cannot be written here",
          "save with --follow-links"});
  unless(found.folder_sync,
         {false, "folders cannot be synced, so a crash of the server may lose the newest names",
          "ask the file system's administrator whether a rename is durable at once"});
  return findings;
}

NetworkCheck check_in(const std::string& scratch, const Context& context) {
  const FileSystemCheck found = try_calls(scratch);
  bool is_atomic = true;
  for (int race = 0; is_atomic && race < races; ++race)
    is_atomic = has_one_winner(scratch, fmt::format("{}/record", race), context);
  NetworkCheck check{.findings = findings_of(found, is_atomic), .file_system = found};
  check.create_if_absent = is_atomic;
  return check;
}

}  // namespace

NetworkCheck check_folder(const std::string& path, const Context& context) {
  const std::string scratch = fmt::format("{}/.railyard-{}", path, context.runtime.random_id());
  if (::mkdir(scratch.c_str(), 0700) != 0) fail_errno(errno, "write in", path);
  // Not remove_tree(), which a cancellation would stop.
  std::error_code left;
  NetworkCheck check;
  try {
    check = check_in(scratch, context);
  } catch (...) {
    std::filesystem::remove_all(scratch, left);
    throw;
  }
  std::filesystem::remove_all(scratch, left);
  if (left) fail_errno(left.value(), "remove", scratch);
  return check;
}

}  // namespace railyard::posix
