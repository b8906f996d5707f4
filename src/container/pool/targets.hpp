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
  Targets(EngineUse& engine, Pool pool, std::string label);

  /// In order, from target 1. Probes them first, unless that was done a moment ago.
  std::vector<Store*> current();
  /// As of the last probe.
  [[nodiscard]] std::vector<Store*> known() const;

  /// Throws ErrorKind::unavailable if the target is disabled. A folder's is looked at now: a write
  /// to a file system that is not mounted would succeed, and be hidden by the next mount.
  Store& for_writing(std::uint32_t number);
  /// After writes. Throws ErrorKind::unavailable unless they have reached the target.
  void confirm(std::uint32_t number, const Store& written);
  /// Probes it now.
  bool has_gone(std::uint32_t number);

 private:
  struct State {
    PoolTarget place;
    Store* store = nullptr;
    std::optional<std::string> problem;
    Fingerprint marker;  ///< In a file system.
    /// Its last probe took long to fail, so `watch` makes the next ones, with nobody waiting.
    bool is_slow = false;
    std::shared_ptr<Runtime::Task> watch;
  };

  void probe_all();
  void probe(std::uint32_t number);
  void watch(std::uint32_t number);
  [[nodiscard]] State state_of(std::uint32_t number) const;
  [[nodiscard]] Fingerprint marker_at(const PoolTarget& place) const;

  EngineUse& engine_;
  std::string label_;
  std::mutex probing_;
  Instant probed_;

  mutable std::mutex mutex_;
  Pool pool_;
  std::vector<std::unique_ptr<Store>> stores_;
  std::vector<State> states_;
};

}  // namespace railyard
