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

namespace railyard {

enum class Direction : std::uint8_t { up, down };

/// What a request needs of a path.
struct Demand {
  Direction direction = Direction::down;
  std::uint64_t bytes = 0;
  bool resumes = false;             ///< A second try moves only the bytes that are still missing.
  bool patient = false;             ///< The server may rightly think for minutes.
  std::vector<bool> endpoints;      ///< Those that may serve it. Empty means all.
  std::optional<Duration> timeout;  ///< In place of the policy's.
  std::optional<std::size_t> path;  ///< To measure just this one.
};

/// One try at a request, on one path.
struct Flight {
  std::size_t path = 0;
  Direction direction = Direction::down;
  std::uint64_t bytes = 0;
  std::uint64_t moved_bytes = 0;
  Instant started;
  Instant first_progress;
  Instant last_progress;
  Duration longest_silence{};
  bool boarded = true;  ///< Holds credits, and counts towards speeds.
};

/// Decides which path takes the next request, in this order: health; a free credit; closeness to
/// the GPU, then to the process; the strategy, which by default is measured speed; and among equals
/// the one that has waited longest. Does no I/O, and is not thread-safe.
class PathSelector {
 public:
  struct Choice {
    const Demand& demand;
    std::uint64_t bytes;
    /// Paths that have failed this request. They, and their neighbours, come last.
    const std::vector<std::size_t>& tried;
    /// Go even without a credit. Small requests always do.
    bool urgent = false;
  };

  PathSelector(const Fabric& fabric, const PathPolicy& policy, Runtime& runtime);

  /// Nothing if the request has to wait.
  [[nodiscard]] std::optional<std::size_t> choose(const Choice& choice) const;

  Flight board(std::size_t path, Direction direction, std::uint64_t bytes);
  /// `moved_bytes` is all that the flight has had acknowledged, or has received.
  void advance(Flight& flight, std::uint64_t moved_bytes);
  /// Gives back its credits. May be called twice.
  void leave(Flight& flight);
  void note_success(const Flight& flight);
  void note_busy(const Flight& flight);

  /// Seconds until the flight ends if nothing else starts, and what `bytes` would take on a path.
  /// Nothing if that is not measured.
  [[nodiscard]] std::optional<double> time_left(const Flight& flight) const;
  [[nodiscard]] std::optional<double> time_for(std::size_t path, Direction direction,
                                               std::uint64_t bytes) const;

  /// Whether every credit has come back.
  [[nodiscard]] bool is_idle() const;

  [[nodiscard]] const Fabric& fabric() const { return fabric_; }
  [[nodiscard]] const PathPolicy& policy() const { return policy_; }
  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  Health& health() { return health_; }

 private:
  struct Link {
    std::array<Lane, 2> lanes;
    std::uint64_t last_turn = 0;
    std::optional<Duration> latency;  ///< Of small requests; kept for paths only.
    Instant latency_at;

    Lane& lane(Direction direction) { return lanes[static_cast<std::size_t>(direction)]; }
    [[nodiscard]] const Lane& lane(Direction direction) const {
      return lanes[static_cast<std::size_t>(direction)];
    }
    [[nodiscard]] unsigned flights() const { return lanes[0].flights() + lanes[1].flights(); }
  };
  using Paths = std::vector<std::size_t>;

  [[nodiscard]] const Link& rail_of(std::size_t path) const;
  [[nodiscard]] const Link& endpoint_of(std::size_t path) const;
  std::array<Link*, 3> links_of(std::size_t path);

  [[nodiscard]] Paths healthiest(const Choice& choice) const;
  void drop_crawling(Paths& paths, const Choice& choice) const;
  void keep_with_credit(Paths& paths, const Choice& choice) const;
  void keep_fastest(Paths& paths, const Choice& choice) const;

  const Fabric& fabric_;
  PathPolicy policy_;
  Runtime& runtime_;
  Health health_;
  std::vector<Link> rails_;
  std::vector<Link> endpoints_;
  std::vector<Link> paths_;
  std::uint64_t turn_;
};

}  // namespace railyard
