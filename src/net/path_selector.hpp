#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/config.hpp"
#include "base/runtime.hpp"
#include "net/congestion_window.hpp"
#include "net/health.hpp"
#include "net/path_set.hpp"
#include "net/rail_loads.hpp"

namespace railyard {

enum class Direction : std::uint8_t { up, down };

/// What a request needs of a path.
struct RequestOptions {
  Direction direction = Direction::down;
  std::uint64_t bytes = 0;
  bool resumes = false;             ///< A retry or hedge moves only the bytes that are missing.
  bool long_running = false;        ///< The server may legitimately take minutes to reply.
  std::vector<bool> endpoints;      ///< The endpoints that may serve it. Empty means all.
  std::optional<Duration> timeout;  ///< Replaces the policy's transaction timeout.
  std::optional<std::size_t> path;  ///< Pins the request to one path, to measure that path.
};

/// One attempt at a request, on one path.
struct Attempt {
  std::size_t path = 0;
  Direction direction = Direction::down;
  std::uint64_t bytes = 0;
  std::uint64_t moved_bytes = 0;
  Instant started;
  Instant first_progress;
  Instant last_progress;
  Duration max_silence{};
  bool holds_credits = true;  ///< Until release(). Meanwhile it counts towards speeds.
};

/// Decides which path takes the next request, in this order: health; a free credit; closeness to
/// the GPU, then to the process; the strategy, which by default is measured speed; and among equals
/// the one that has waited longest. Does no I/O, and is not thread-safe.
class PathSelector {
 public:
  struct Choice {
    const RequestOptions& options;
    std::uint64_t bytes;
    /// Paths that have failed this request. They, and their neighbours, come last.
    const std::vector<std::size_t>& tried;
    /// Choose a path even if none has a credit, as is always done for small requests.
    bool urgent = false;
    /// Set for a hedge of a stalled attempt. Paths that have answered since then come first, as
    /// whatever stalled the attempt may have stalled other paths too.
    std::optional<Instant> stalled_since;
  };

  PathSelector(const PathSet& path_set, const PathPolicy& policy, RailLoads& loads,
               Runtime& runtime);

  /// Returns the path for the next attempt, or nothing if the request has to wait.
  [[nodiscard]] std::optional<std::size_t> choose(const Choice& choice) const;

  Attempt start(std::size_t path, Direction direction, std::uint64_t bytes);
  /// `moved_bytes` is the total that the attempt has had acknowledged, or has received.
  void advance(Attempt& attempt, std::uint64_t moved_bytes);
  /// Reports bytes of an upload on this path that TCP has had to send again.
  void note_loss(std::size_t path, std::uint64_t lost_bytes);
  /// Returns the attempt's credits. A second call does nothing.
  void release(Attempt& attempt);
  void note_success(const Attempt& attempt);
  void note_busy(const Attempt& attempt);

  /// time_left() is the seconds until the attempt ends if nothing else starts, and time_for() the
  /// seconds that `bytes` would take on a path. Both return nothing if the speed is unknown.
  [[nodiscard]] std::optional<double> time_left(const Attempt& attempt) const;
  [[nodiscard]] std::optional<double> time_for(std::size_t path, Direction direction,
                                               std::uint64_t bytes) const;

  /// Whether a hedge on `path` would compete with the attempt for a saturated rail or endpoint.
  [[nodiscard]] bool shares_bottleneck(const Attempt& attempt, std::size_t path) const;

  /// How many large requests the rails' and the endpoints' windows allow at once.
  [[nodiscard]] std::size_t request_window(Direction direction) const;

  /// Whether every credit has come back.
  [[nodiscard]] bool is_idle() const;

  [[nodiscard]] const PathSet& path_set() const { return path_set_; }
  [[nodiscard]] const PathPolicy& policy() const { return policy_; }
  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  Health& health() { return health_; }

 private:
  struct Link {
    std::array<CongestionWindow, 2> windows;
    std::uint64_t last_turn = 0;
    std::optional<Duration> latency;  ///< Of small requests; kept for paths only.
    Instant latency_at;
    std::optional<Instant> answered_at;  ///< Kept for paths only.

    CongestionWindow& window(Direction direction) {
      return windows[static_cast<std::size_t>(direction)];
    }
    [[nodiscard]] const CongestionWindow& window(Direction direction) const {
      return windows[static_cast<std::size_t>(direction)];
    }
    [[nodiscard]] unsigned attempts() const {
      return windows[0].attempts() + windows[1].attempts();
    }
  };
  using Paths = std::vector<std::size_t>;

  [[nodiscard]] const Link& rail_of(std::size_t path) const;
  [[nodiscard]] const Link& endpoint_of(std::size_t path) const;
  std::array<Link*, 3> links_of(std::size_t path);
  [[nodiscard]] std::atomic<std::uint64_t>& rail_load(std::size_t path, Direction direction) const;

  [[nodiscard]] bool has_fixed_endpoints() const;
  [[nodiscard]] Paths healthiest(const Choice& choice) const;
  void drop_slow_links(Paths& paths, const Choice& choice) const;
  void keep_with_credit(Paths& paths, const Choice& choice) const;
  void keep_fastest(Paths& paths, const Choice& choice) const;

  const PathSet& path_set_;
  PathPolicy policy_;
  Runtime& runtime_;
  Health health_;
  std::vector<Link> rails_;
  std::vector<RailLoads::QueuedBytes*> rail_loads_;
  std::vector<Link> endpoints_;
  std::vector<Link> paths_;
  std::uint64_t turn_;
  Duration min_latency_ = Duration::max();
};

}  // namespace railyard
