#pragma once

#include <memory>
#include <optional>
#include <string>

#include "mount.hpp"
#include "mount_point.hpp"

namespace railyard::fuse {

/// A mount's connection to the kernel. The constructor mounts, and the destructor unmounts. A
/// process may have only one.
class Session {
 public:
  Session(Mount& mount, std::string folder, const Mounted& as);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Serves requests until the folder is unmounted, or SIGTERM, SIGINT or SIGHUP arrives.
  void serve();

 private:
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_{nullptr, fuse_session_destroy};
  std::string folder_;
  std::optional<std::uint64_t> device_;
};

}  // namespace railyard::fuse
