#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

// How `unmount` and a daemon talk:
//  1. Reading an attribute of the mount's root makes the daemon commit. The value is the address of
//     a pipe of the daemon's, a new line, and the outcome.
//  2. `unmount` opens that pipe, and takes the mount away.
//  3. The daemon commits what came in between, writes that outcome to the pipe, and exits.
namespace railyard::fuse {

/// The kernel checks no mode for a "system." attribute, and so asks the store nothing first.
inline constexpr std::string_view commit_attribute = "system.railyard.commit";

/// Empty if the step succeeds; else the kind and the message of what it throws.
std::string outcome_of(const std::function<void()>& step);

/// Throws the error again, if there was one, with a few words before it.
void require_success(std::string_view outcome, std::string_view preface);

/// The daemon's end of the pipe.
class Farewell {
 public:
  Farewell();

  [[nodiscard]] std::string address() const;
  void say(std::string_view outcome) const;

 private:
  Descriptor read_end_;
  Descriptor write_end_;
};

/// The other end. It does nothing where the daemon is out of sight, as in another PID namespace.
class FarewellListener {
 public:
  explicit FarewellListener(std::string_view address);

  /// Ends the daemon, waits for that, and returns its last outcome.
  [[nodiscard]] std::string dismiss() const;

 private:
  pid_t daemon_ = 0;
  Descriptor pipe_;
};

}  // namespace railyard::fuse
