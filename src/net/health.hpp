#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/event.hpp"
#include "base/runtime.hpp"
#include "net/path_set.hpp"

namespace railyard {

enum class Liveness : std::uint8_t {
  suspect,  ///< Not heard from yet, or lately. Takes no new request until a probe is answered.
  alive,
  dead
};

struct Probe {
  enum class Kind : std::uint8_t {
    connect,  ///< Does the path carry packets? A server that is slow to reply still answers this.
    request   ///< Does the gateway serve?
  };
  static constexpr Duration timeout = 2s;

  std::size_t path = 0;
  Kind kind = Kind::connect;
};

/// Tracks each path's health, from 0 to 1000, and its liveness. A path is sick if it is dead or
/// below full health. A rail or an endpoint is as healthy as its best path, so one bad path counts
/// against neither of its ends. Does no I/O, and is not thread-safe.
class Health {
 public:
  static constexpr int full = 1000;

  Health(const PathSet& path_set, int sensitivity, const Runtime& runtime);

  [[nodiscard]] Liveness liveness(std::size_t path) const;
  [[nodiscard]] int of_path(std::size_t path) const;
  /// When a dead path last came back. Connections from before then may be stuck in back-off.
  [[nodiscard]] Instant revived_at(std::size_t path) const { return paths_[path].revived; }
  /// How long an attempt may be silent before its path is marked suspect.
  [[nodiscard]] Duration suspect_timeout() const;
  /// One line that names each faulty rail, endpoint or path, with the cause.
  [[nodiscard]] std::string diagnosis() const;

  void heard(std::size_t path);
  /// Reports that an attempt on the path has been silent since `since`. The path becomes suspect,
  /// unless it has been heard from after that time or is the only path.
  void mark_suspect(std::size_t path, Instant since);
  void succeeded(std::size_t path);
  void failed(std::size_t path, std::string cause);
  void unreachable(std::size_t path, std::string cause);
  void set_link(std::size_t rail, bool up);

  /// Call every few milliseconds while there is work. Returns the probes to start now.
  std::vector<Probe> tick();
  /// Reports a probe's result. `failure` is empty if the probe was answered. Do not report a
  /// connect probe that merely timed out.
  void probe_ended(const Probe& probe, Duration took, const std::string& failure);

  /// One event for each component that has become sick, or healthy again, since the last call.
  std::vector<Event> take_events();

 private:
  struct State {
    Liveness liveness = Liveness::suspect;
    int health = full;
    std::string cause;
    Instant heard;
    Instant revived;
    std::optional<Instant> first_unanswered_probe;
    Instant next_probe;
    bool worsened = false;  ///< Since events were last taken.
    bool request_probe_out = false;
    bool neighbour_failed = false;  ///< A neighbour failed; a probe must show which end is faulty.
    Instant next_neighbour_probe;
    unsigned failures_in_a_row = 0;
  };
  /// A rail, an endpoint, or with both set the path between them.
  struct Component {
    std::optional<std::size_t> rail;
    std::optional<std::size_t> endpoint;

    [[nodiscard]] bool covers(const Path& path) const;
    auto operator<=>(const Component&) const = default;
  };

  [[nodiscard]] Duration answer_timeout() const;
  [[nodiscard]] bool is_sick(std::size_t path) const;
  [[nodiscard]] bool has_worsened(const Component& component) const;
  [[nodiscard]] int health_of(const Component& component) const;
  [[nodiscard]] std::string name_of(const Component& component) const;
  [[nodiscard]] std::map<Component, std::string> diagnose() const;
  void lower_health(State& state, std::string cause);
  void count_failure(State& state, std::string cause);
  [[nodiscard]] bool are_neighbours(std::size_t path, std::size_t other) const;
  void schedule_neighbour_probes(std::size_t path);
  void mark_neighbours_suspect(std::size_t path, Instant since);
  std::optional<Probe> tick_path(std::size_t path, Instant now);

  const PathSet& path_set_;
  int sensitivity_;
  const Runtime& runtime_;
  std::vector<State> paths_;
  std::vector<bool> link_up_;
  std::optional<Duration> round_trip_;
  std::optional<Instant> changed_;
  std::set<Component> reported_;
};

}  // namespace railyard
