#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include "railyard/settings.hpp"

namespace railyard::fuse {

/// The daemon's log, for the details that an errno cannot carry. Thread-safe.
class Log {
 public:
  Log(const Settings& settings, std::string folder);

  /// Sends later messages to the log file, or to syslog if that fails, instead of standard error.
  void use_file();
  void write(std::string_view message) noexcept;

 private:
  void append(const std::string& line) const;

  std::string file_;
  std::string folder_;
  std::mutex mutex_;
  bool uses_file_ = false;
  std::string last_message_;
  long last_second_ = 0;
};

}  // namespace railyard::fuse
