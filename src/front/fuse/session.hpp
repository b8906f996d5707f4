#pragma once

#include <memory>
#include <optional>
#include <string>

#include "mount.hpp"
#include "mount_point.hpp"

namespace railyard::fuse {

/// A mount's connection to the kernel, from mounting to unmounting. One to a process.
class Session {
 public:
  Session(Mount& mount, std::string folder, const Mounted& as);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Until the mount is taken away, or SIGTERM, SIGINT or SIGHUP comes.
  void serve();

 private:
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_{nullptr, fuse_session_destroy};
  std::string folder_;
  std::optional<std::uint64_t> device_;
};

}  // namespace railyard::fuse
