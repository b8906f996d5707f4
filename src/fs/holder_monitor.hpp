#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "container/format/lock_table.hpp"
#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard::fs {

std::string heartbeat_key_of(std::uint64_t holder);

/// How often a holder with this timeout sends a heartbeat, when so many connections are listed.
Duration beat_interval_for(Duration timeout, std::size_t holders);

/// Tells from their heartbeats whether the holders of locks live. Thread-safe.
class HolderMonitor {
 public:
  enum class Verdict : std::uint8_t { unknown, alive, dead };

  HolderMonitor(Store& store, Runtime& runtime) : store_(store), runtime_(runtime) {}

  /// Call it again and again until it knows. `holders` is the size of the lock table.
  Verdict judge(const LockHolder& holder, std::size_t holders);

  /// Returns those that have been silent for an hour, and removes old heartbeats. `table` must have
  /// been read before the call.
  std::set<std::uint64_t> long_dead(const LockTable& table);

  /// Forgets the holders that are no longer listed.
  void keep_only(const LockTable& table);

 private:
  struct Watched {
    std::optional<std::string> beat;
    Instant asked;
    Instant answered;
    Duration silence{};
    std::optional<Instant> alive_at;
  };

  Store& store_;
  Runtime& runtime_;
  std::mutex mutex_;
  std::map<std::uint64_t, Watched> watched_;
};

}  // namespace railyard::fs
