#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/error.hpp"

namespace railyard::launch {

enum class HostState : std::uint8_t {
  ended,        ///< Its worker exited, with any status.
  unreachable,  ///< No worker was seen to start.
  lost,         ///< Its connection ended before its worker did.
  hung,         ///< It, or its worker, went silent.
  stopped,      ///< It was still at work at the deadline, or at a signal.
};

std::string_view name_of(HostState state);

/// The kind of error that a failed worker's status stands for, if any.
std::optional<ErrorKind> kind_of_exit(int exit_code);

/// What became of one host.
struct HostReport {
  std::string host;
  HostState state = HostState::unreachable;
  int exit_code = 0;   ///< Valid if `state` is ended.
  std::string output;  ///< The worker's standard output.
  /// The worker's last lines on standard error or, if it did not end, the cause.
  std::vector<std::string> messages;

  static void fields(auto& self, auto& codec) {
    codec(self.state, self.exit_code, self.output, self.messages);
  }

  [[nodiscard]] bool succeeded() const { return state == HostState::ended && exit_code == 0; }
  /// The message for a failure, or empty if the worker succeeded.
  [[nodiscard]] std::string error() const;
};

}  // namespace railyard::launch
