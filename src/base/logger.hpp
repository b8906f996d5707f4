#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/event.hpp"

namespace railyard {

struct Config;

using Notify = std::function<void(std::string_view)>;

/// The setting "verbose" is the highest level that is told.
enum class LogLevel : std::uint8_t { notices, phases, requests };

/// Tells what one call does: to the user, to the log file and to the metrics file. A file that
/// cannot be written gets one notice, and fails nothing. Thread-safe.
class Logger {
 public:
  /// Tells nothing.
  static const Logger& none();

  /// `config` must outlive it.
  Logger(const Config& config, Notify notify);
  Logger(const Logger&) = delete;
  ~Logger();

  /// Whether events go anywhere, and so are worth measuring.
  [[nodiscard]] bool is_on() const { return level_ > LogLevel::notices || files_ != nullptr; }
  [[nodiscard]] bool tells(LogLevel level) const { return level <= level_; }
  [[nodiscard]] std::string node() const;
  [[nodiscard]] std::uint32_t rank() const;

  void tell(LogLevel level, std::string_view line) const;
  /// Tells the event's message, and writes the event to the files.
  void record(const Event& event, LogLevel level = LogLevel::phases) const;
  /// Records a line that the user is told whatever "verbose" says.
  void notice(std::string_view line) const;

  /// Traffic adds up, over all calls that share the files, until record_traffic() finds that it is
  /// due. Only that one writes, so call it often, with no lock held.
  void add_traffic(std::string_view rail, std::string_view endpoint, std::uint64_t bytes) const;
  void record_traffic() const { record_traffic(false); }
  /// Records the rest of the traffic, as the destructor does.
  void flush_traffic() const { record_traffic(true); }

 private:
  struct Files;

  Logger() = default;
  void record_traffic(bool is_last) const;
  void append(const Event& event) const;
  void count(const Event& event) const;
  void tolerating_failure(const std::function<void()>& write) const;

  const Config* config_ = nullptr;
  Notify notify_;
  LogLevel level_ = LogLevel::notices;
  Files* files_ = nullptr;  ///< Null unless is_on().
};

}  // namespace railyard
