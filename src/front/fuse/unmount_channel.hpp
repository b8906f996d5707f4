#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

// The protocol between `unmount` and a mount's daemon:
//  1. `unmount` reads commit_attribute on the mount's root, which makes the daemon commit. The
//     value is the address of the daemon's pipe, a newline, and the commit's outcome.
//  2. `unmount` opens the pipe, and unmounts the folder.
//  3. The daemon commits any changes made since step 1, writes the outcome to the pipe, and exits.
namespace railyard::fuse {

/// The kernel checks no permissions for a "system." attribute, so no store request comes first.
inline constexpr std::string_view commit_attribute = "system.railyard.commit";

/// Runs `step` and returns its outcome: empty on success, else the error's kind and message.
std::string outcome_of(const std::function<void()>& step);

/// If `outcome` holds an error, throws it with `preface` in front of its message.
void require_success(std::string_view outcome, std::string_view preface);

/// The daemon's end of the pipe.
class UnmountChannel {
 public:
  UnmountChannel();

  [[nodiscard]] std::string address() const;
  void send(std::string_view outcome) const;

 private:
  Descriptor read_end_;
  Descriptor write_end_;
};

/// `unmount`'s end of the pipe. Does nothing if it cannot see the daemon's process, as from another
/// PID namespace.
class UnmountListener {
 public:
  explicit UnmountListener(std::string_view address);

  /// Stops the daemon, waits for it to exit, and returns the outcome of its last commit.
  [[nodiscard]] std::string stop_daemon() const;

 private:
  pid_t daemon_ = 0;
  Descriptor pipe_;
};

}  // namespace railyard::fuse
