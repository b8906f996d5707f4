#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "io/context.hpp"
#include "store/store.hpp"

// A heartbeat is a key whose value changes while a worker lives, and shows whether it progresses.
// No result depends on one: a false alarm costs only repeated work.
namespace railyard {

/// A worker that sends no heartbeat for this long counts as dead.
inline constexpr Duration heartbeat_timeout = 2500ms;
/// A worker that makes no progress for this long counts as hung: a thread can hang in a file system
/// while its process still sends heartbeats.
inline constexpr Duration stall_timeout = 30s;
inline constexpr Duration heartbeat_interval = 500ms;

/// What an interval between a worker's heartbeats or status reads, or a timeout on them, becomes
/// among so many workers. It grows so that their requests in all stay within what one S3 prefix or
/// one metadata server takes.
inline Duration scaled_for(std::uint32_t workers, Duration interval) {
  constexpr std::uint32_t max_unscaled_workers = 250;
  return interval * std::max(workers, max_unscaled_workers) / max_unscaled_workers;
}

/// Calls a function in the background at intervals, until it is destroyed. The function sends this
/// worker's heartbeats, and may poll whether its work is still wanted. An Error that it throws is
/// ignored, since the work will meet the same fault.
class Heartbeat {
 public:
  using Beat = std::function<void(Heartbeat&)>;

  /// `interval` is asked after each beat for the time until the next.
  Heartbeat(const Context& context, Duration first_delay, std::function<Duration()> interval,
            Beat beat);
  Heartbeat(const Context& context, Duration interval, Beat beat)
      : Heartbeat(context, interval, [interval] { return interval; }, std::move(beat)) {}

  Heartbeat(const Heartbeat&) = delete;

  /// Writes a new value to the key. Only a Beat may call this, or the other ways to send.
  void send(Store& store, const std::string& key);
  /// For a key that a few workers write. A store may make them take turns, which must not delay
  /// this worker's own heartbeats. So it returns at once, and sends nothing while the last write is
  /// under way.
  void send_in_background(Store& store, std::string key);
  /// For the one key that this worker may share with thousands, who would overload it. Sends
  /// nothing if another has done so since the last call, or if this worker is hung.
  void send_shared(Store& store, const std::string& key);

 private:
  [[nodiscard]] std::string next_value() const;

  const Context& context_;
  std::optional<std::string> shared_value_;
  std::uint64_t progress_;
  Instant progressed_;
  std::atomic<bool> is_sending_ = false;
  std::unique_ptr<Runtime::Task> sender_;
  std::unique_ptr<Runtime::Task> task_;
};

/// Reads other workers' heartbeats, and compares them between calls. Thread-safe.
class HeartbeatMonitor {
 public:
  /// Times count from the first reading at the earliest.
  struct Reading {
    Duration silence{};
    Duration stall{};  ///< The time since a heartbeat last showed progress.
    bool has_beaten = false;
  };

  HeartbeatMonitor(Store& store, const Runtime& runtime) : store_(store), runtime_(runtime) {}

  Reading read(const std::string& key);

 private:
  struct State {
    std::optional<std::string> value;
    Instant changed;
    Instant progressed;
    Instant read;

    [[nodiscard]] Reading reading() const {
      return {read - changed, read - progressed, value.has_value()};
    }
  };

  Store& store_;
  const Runtime& runtime_;
  std::mutex mutex_;
  std::map<std::string, State> states_;
};

}  // namespace railyard
