#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "container/pool/pool.hpp"

namespace railyard {

/// One container's folders on its pool's targets, which may go, come back and be replaced while it
/// is open. Thread-safe. Every store that it hands out lasts as long as it does; that of a disabled
/// target refuses all requests.
class Targets {
 public:
  Targets(EngineHandle& engine, Pool pool, std::string label);

  /// The targets' stores, from target 1 on. Probes them first, unless that was done a moment ago.
  std::vector<Store*> current();
  /// The targets' stores as of the last probe, with no I/O.
  [[nodiscard]] std::vector<Store*> known() const;

  /// The store to write to. Throws ErrorKind::unavailable if the target is disabled. A POSIX
  /// target's marker is checked on each call: a write to a file system that is not mounted would
  /// succeed, and be hidden by the next mount.
  Store& for_writing(std::uint32_t number);
  /// Call after writing to `written`. Throws ErrorKind::unavailable if a POSIX target has been
  /// unmounted or replaced meanwhile, so that the writes may not have reached it.
  void require_still_mounted(std::uint32_t number, const Store& written);
  /// Whether the target is disabled. One that was enabled is probed again first.
  bool is_disabled(std::uint32_t number);

 private:
  struct State {
    PoolTarget place;
    Store* store = nullptr;
    std::optional<std::string> problem;
    Fingerprint marker;  ///< The marker file's; only for a POSIX target.
    /// The last probe was slow to fail, so `watch` makes the next ones in the background.
    bool is_slow = false;
    std::shared_ptr<Runtime::Task> watch;
  };

  void probe_all();
  void probe(std::uint32_t number);
  void watch(std::uint32_t number);
  [[nodiscard]] State state_of(std::uint32_t number) const;
  [[nodiscard]] Fingerprint marker_at(const PoolTarget& place) const;

  EngineHandle& engine_;
  std::string label_;
  std::mutex probing_;
  Instant probed_;

  mutable std::mutex mutex_;
  Pool pool_;
  std::vector<std::unique_ptr<Store>> stores_;
  std::vector<State> states_;
};

/// Visits those of Store::with_targets() that are enabled, all at once.
void for_each_enabled_target(Store& store,
                             const std::function<void(Store&, std::uint32_t number)>& visit);

}  // namespace railyard
