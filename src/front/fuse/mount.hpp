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

/// An ioctl on an open file. Its sizes are those that the command's number declares.
struct Ioctl {
  fuse_req_t request;  ///< For fuse_req_ctx(); the mount sends the reply.
  Handle& handle;
  unsigned command;
  std::string_view input;
  std::size_t most_output_bytes;
};

/// For whoever lets other processes past the kernel. Set before the mount serves; called on any
/// thread. What they throw fails the request.
struct Hooks {
  /// Returns the output.
  std::function<std::string(const Ioctl&)> ioctl = [](const Ioctl&) -> std::string {
    throw Refusal{ENOTTY};
  };
  /// Before anything reads or changes the content or the status of a regular file.
  std::function<void(Inode&)> before_access = [](Inode&) {};
  /// Once a file's content may have changed, and before the reply says so.
  std::function<void(Inode&)> after_change = [](Inode&) {};
  /// After before_access, when the handle is about to go.
  std::function<void(Handle&)> before_release = [](Handle&) {};
  /// Before a commit of the whole mount.
  std::function<void()> before_commit = [] {};
};

/// The threads that were told ESTALE by open, which makes the kernel look the path up again, once.
class Retries {
 public:
  void expect(pid_t thread, const std::string& path);
  /// Whether this is the second try. Either way, the thread's next one is a first.
  bool take(pid_t thread, std::string_view path = {});

 private:
  std::mutex mutex_;
  std::map<pid_t, std::string> paths_;
};

/// One mounted container: all that its requests share.
struct Mount {
  Mount(FileSystem connected, const FileSystemOptions& chosen, Log& messages);

  static Mount& of(fuse_req_t request) { return *static_cast<Mount*>(fuse_req_userdata(request)); }

  void before_access(const InodePtr& inode) const;
  void commit() const;

  /// Makes the kernel ask for the status again. Safe within any request.
  void invalidate_status(const Inode& inode) const;
  /// Drops cached pages too; with no `bytes`, up to the end. It waits for the reads and writes of
  /// those pages, so a request that is one of them must reply first.
  void invalidate_pages(const Inode& inode, std::uint64_t offset = 0,
                        std::uint64_t bytes = 0) const;

  /// Logs the exception that is being handled, unless its errno says it all, and returns that.
  [[nodiscard]] int report_failure() const noexcept;

  FileSystem files;
  FileSystemOptions options;
  Log& log;
  Inodes inodes;
  Retries retries;
  Hooks hooks;
  fuse_session* session = nullptr;
  /// What `unmount` is told: see farewell.hpp.
  std::string farewell_address;
  std::string container;
};

/// Makes a libfuse operation of a function that replies last, or throws.
template <auto serve>
struct Operation;

template <class... Arguments, void (*serve)(Mount&, fuse_req_t, Arguments...)>
struct Operation<serve> {
  static void run(fuse_req_t request, Arguments... arguments) {
    Mount& mount = Mount::of(request);
    try {
      serve(mount, request, arguments...);
    } catch (const Refusal& refusal) {
      fuse_reply_err(request, refusal.code);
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

/// Of an inode that is open or still has its name. Otherwise throws ESTALE.
Status status_of(const Mount& mount, const Inode& inode, const Inodes::Hold& hold);

/// The owner, group and mode of what a request makes in a folder.
StatusChange status_for_new(fuse_req_t request, const Inode& folder, mode_t mode);

void add_name_operations(fuse_lowlevel_ops& operations);
void add_status_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_listing_operations(fuse_lowlevel_ops& operations);

}  // namespace railyard::fuse
