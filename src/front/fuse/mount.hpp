#pragma once

#include <fuse_lowlevel.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "api/posix_status.hpp"
#include "fs/internal.hpp"
#include "inodes.hpp"
#include "interception.hpp"
#include "log.hpp"
#include "unmount_channel.hpp"

namespace railyard::fuse {

/// The threads whose open got ESTALE, on which the kernel retries the open once. Thread-safe.
class Retries {
 public:
  void expect(pid_t thread, const std::string& path);
  /// Whether this is the thread's retry for `path`. Forgets the thread either way.
  bool take(pid_t thread, std::string_view path = {});

 private:
  std::mutex mutex_;
  std::map<pid_t, std::string> paths_;
};

/// The state that all requests of one mounted container share.
struct Mount {
  /// Connects to the container. `messages` must outlive the library's threads.
  Mount(std::string location, const FileSystemOptions& chosen, const Settings& settings,
        Log& messages);

  /// Call before a request reads or changes the content or the status of `inode`, which may be
  /// null.
  void before_access(const InodePtr& inode);
  /// For a truncation that takes no write token: lets the writes that are under one come first.
  void await_other_writers(const File& file) const;
  void commit();

  /// Call with internal::outside_changes() when a lock or a sync must show the newest data. Must
  /// not be called while a read or a write waits for its reply.
  void show_outside_changes(Handle& handle, std::uint64_t changes);
  /// Drops the cached pages of open files if the connection has been fenced since the last call.
  void notice_fence();
  /// Call once `is_ending` is set, which makes them give up.
  void await_lock_waiters() const;

  /// Makes the kernel ask for the status again. Safe within any request.
  void invalidate_status(const Inode& inode) const;
  /// Drops the kernel's cached status and pages; if `bytes` is 0, up to the end of the file. Waits
  /// for reads and writes of those pages, so a request that goes through them must reply before it
  /// calls this.
  void invalidate_pages(const Inode& inode, std::uint64_t offset = 0,
                        std::uint64_t bytes = 0) const;

  /// Tells the kernel if the file has grown. It ignores the size in a reply if pages have been
  /// invalidated since it asked. The same rule holds as for invalidate_pages().
  void show_growth(const Inode& inode, const File& file) const;

  /// Call in a catch block. Returns the exception's errno, and logs it unless the errno is routine.
  [[nodiscard]] int report_failure() const noexcept;

  std::string container;
  FileSystem files;
  FileSystemOptions options;
  Log& log;
  Inodes inodes;
  Retries retries;
  std::atomic<fuse_session*> session = nullptr;
  std::atomic<bool> is_ending = false;
  /// Each thread that waits for a lock has a copy.
  std::shared_ptr<void> lock_waiters = std::make_shared<char>();
  std::uint64_t fences_noticed = 0;
  /// The variables that locate the store: each is NAME=VALUE and a NUL.
  std::string store_variables;
  Interception interception;
  UnmountChannel unmount_channel;
};

/// Wraps a handler as a libfuse operation. The handler either replies or throws, never both.
template <auto serve>
struct Operation;

template <class... Arguments, void (*serve)(Mount&, fuse_req_t, Arguments...)>
struct Operation<serve> {
  static void run(fuse_req_t request, Arguments... arguments) {
    Mount& mount = *static_cast<Mount*>(fuse_req_userdata(request));
    try {
      serve(mount, request, arguments...);
    } catch (const PosixError& error) {
      fuse_reply_err(request, error.code);
    } catch (const std::exception&) {
      fuse_reply_err(request, mount.report_failure());
    }
  }
};

template <auto serve>
inline constexpr auto operation = &Operation<serve>::run;

/// Whether the caller is the user who has mounted, or root.
bool is_from_owner(fuse_req_t request);

inline Handle& handle_of(const fuse_file_info* info) {
  return *reinterpret_cast<Handle*>(info->fh);
}

fuse_entry_param to_entry(const Inode& inode, const Status& status);

/// The current status of an inode that is open or still has its path. Otherwise throws ESTALE.
Status status_of(const Mount& mount, const Inode& inode, const Inodes::PathLock& path_lock);

/// Throws ESTALE unless the inode's path leads to it. With hard links, that path need not be the
/// one that the program has named, so a change must not land on whatever else is there.
void require_at_path(const Mount& mount, const Inode& inode, const Inodes::PathLock& path_lock);

/// status() may lag other nodes' commits by a second. After this it does not.
void catch_up(const Mount& mount);

/// The owner, group and mode for a file, folder or link that `request` creates in `folder`.
StatusChange status_for_new(fuse_req_t request, const Inode& folder, mode_t mode);

void add_name_operations(fuse_lowlevel_ops& operations);
void add_status_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);
void add_listing_operations(fuse_lowlevel_ops& operations);

}  // namespace railyard::fuse
