#pragma once

#include <fuse_lowlevel.h>

#include <cerrno>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "api/posix_status.hpp"
#include "fs/internal.hpp"
#include "inodes.hpp"
#include "log.hpp"

namespace railyard::fuse {

/// An ioctl on an open file. The input and output sizes are those encoded in `command`.
struct Ioctl {
  fuse_req_t request;  ///< For fuse_req_ctx(); the mount sends the reply.
  Handle& handle;
  unsigned command;
  std::string_view input;
  std::size_t max_output_bytes;
};

/// Callbacks for Interception, which lets other processes bypass the kernel. Set them before the
/// mount serves requests. They are called on any thread, and an exception fails the request.
struct Hooks {
  /// Handles an ioctl, and returns its output.
  std::function<std::string(const Ioctl&)> ioctl = [](const Ioctl&) -> std::string {
    throw PosixError{ENOTTY};
  };
  /// Called before a request reads or changes the content or the status of a regular file.
  std::function<void(Inode&)> before_access = [](Inode&) {};
  /// Called after a file's content may have changed, and before the request is answered.
  std::function<void(Inode&)> after_change = [](Inode&) {};
  /// Called after before_access, just before the handle is destroyed.
  std::function<void(Handle&)> before_release = [](Handle&) {};
  /// Called before a commit of the whole mount.
  std::function<void()> before_commit = [] {};
};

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
  Mount(FileSystem connected, const FileSystemOptions& chosen, Log& messages);

  static Mount& of(fuse_req_t request) { return *static_cast<Mount*>(fuse_req_userdata(request)); }

  void before_access(const InodePtr& inode) const;
  void commit() const;

  /// Makes the kernel ask for the status again. Safe within any request.
  void invalidate_status(const Inode& inode) const;
  /// Drops the kernel's cached status and pages; if `bytes` is 0, up to the end of the file. Waits
  /// for reads and writes of those pages, so such a request must reply before it calls this.
  void invalidate_pages(const Inode& inode, std::uint64_t offset = 0,
                        std::uint64_t bytes = 0) const;

  /// Call in a catch block. Returns the exception's errno, and logs it unless the errno is routine.
  [[nodiscard]] int report_failure() const noexcept;

  FileSystem files;
  FileSystemOptions options;
  Log& log;
  Inodes inodes;
  Retries retries;
  Hooks hooks;
  fuse_session* session = nullptr;
  /// UnmountChannel::address(), which is passed to `unmount`: see unmount_channel.hpp.
  std::string unmount_address;
  std::string container;
};

/// Wraps a handler as a libfuse operation. The handler either replies or throws, never both.
template <auto serve>
struct Operation;

template <class... Arguments, void (*serve)(Mount&, fuse_req_t, Arguments...)>
struct Operation<serve> {
  static void run(fuse_req_t request, Arguments... arguments) {
    Mount& mount = Mount::of(request);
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

inline Handle& handle_of(const fuse_file_info* info) {
  return *reinterpret_cast<Handle*>(info->fh);
}

fuse_entry_param to_entry(const Inode& inode, const Status& status);

/// The current status of an inode that is open or still has its path. Otherwise throws ESTALE.
Status status_of(const Mount& mount, const Inode& inode, const Inodes::PathLock& path_lock);

/// The owner, group and mode for a file, folder or link that `request` creates in `folder`.
StatusChange status_for_new(fuse_req_t request, const Inode& folder, mode_t mode);

void add_name_operations(fuse_lowlevel_ops& operations);
void add_status_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_listing_operations(fuse_lowlevel_ops& operations);

}  // namespace railyard::fuse
