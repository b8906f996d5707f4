#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "cluster/rendezvous.hpp"

namespace railyard {

/// Records which worker does which task of a launch. A claim only avoids duplicate work. It is
/// never released: a worker that finds the holder dead, hung or slow claims the task again under
/// the next generation number. Thread-safe.
class Claims {
 public:
  /// While any Claim is held, the owner of this object must call send_heartbeat() regularly.
  using Claim = std::shared_ptr<const void>;

  /// Set in the id of a worker that has a bandwidth limit. A worker with no limit takes over such a
  /// worker's tasks at once.
  static constexpr std::uint32_t throttled = 1U << 31;

  Claims(Store& store, std::string folder, std::uint32_t rank, std::uint32_t workers,
         const Context& context)
      : store_(store),
        folder_(std::move(folder)),
        rank_(rank),
        workers_(workers),
        context_(context),
        heartbeats_(store, context.runtime) {}

  /// Claims the task, or returns null if another worker holds it. With `timeout`, takes it even
  /// from a live holder once that one has been seen to hold it for so long.
  Claim take(const std::string& task, std::optional<Duration> timeout = std::nullopt);

  /// Like take(), for a task that is nearly always free, such as one of this worker's own share, or
  /// that few workers race for. The claim is written without a look at it first.
  Claim take_own(const std::string& task);

  [[nodiscard]] bool holds_any() const { return token_.use_count() > 1; }
  /// Sends nothing unless a claim is held.
  void send_heartbeat(Heartbeat& heartbeat);

  /// Whether worker `rank` has been seen dead, or hung, for at least `wait`. Call it repeatedly: it
  /// compares heartbeats between calls.
  bool is_lost(std::uint32_t rank, Duration wait);

 private:
  struct Watched {
    std::uint32_t generation = 0;
    std::optional<std::uint32_t> holder;
    Instant since;
  };

  [[nodiscard]] std::string key_of(const std::string& task, std::uint32_t generation) const;
  std::optional<std::uint32_t> holder_of(const std::string& task, std::uint32_t generation);

  Store& store_;
  std::string folder_;
  std::uint32_t rank_;
  std::uint32_t workers_;
  const Context& context_;
  const Claim token_ = std::make_shared<char>();
  HeartbeatMonitor heartbeats_;
  std::mutex mutex_;
  std::map<std::string, Watched> watched_;
};

/// The folder below which all workers' heartbeats lie.
std::string worker_heartbeats_folder(const std::string& launch_folder);
/// The key that a worker writes its heartbeats to.
std::string worker_heartbeat_key(const std::string& launch_folder, std::uint32_t rank);

}  // namespace railyard
