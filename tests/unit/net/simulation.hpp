#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "net/hedged_request.hpp"

// Runs the real HedgedRequest, PathSelector and Health as Transport does, over a fluid model of
// rails and gateways. A run depends on nothing but its scenario.
namespace railyard::simulation {

class VirtualClock final : public Runtime {
 public:
  explicit VirtualClock(std::uint64_t seed = 0) : generator_(seed) {}

  [[nodiscard]] Instant now() const override { return now_; }
  [[nodiscard]] std::int64_t wall_time_ns() const override { return 0; }
  std::uint64_t random() override { return generator_(); }
  void sleep(Duration duration, const std::stop_token& /*stop*/ = {}) override { now_ += duration; }

 private:
  Instant now_{1000s};
  std::mt19937_64 generator_;
};

/// Rails "rail0"... each paired with endpoints "gw0"...
PathSet full_mesh(std::size_t rails, std::size_t endpoints);

enum class Ailment : std::uint8_t {
  silent,     ///< Drops every packet.
  refusing,   ///< Resets every connection.
  hung,       ///< Accepts connections, and serves none.
  erring,     ///< Answers 500.
  busy,       ///< Answers every other request with SlowDown.
  slow,       ///< Has a tenth of its speed.
  link_down,  ///< Silent, and the host sees it. For rails only.
};

inline constexpr Duration for_ever = 100'000s;
inline constexpr double link_speed = 25e6;

/// A fault of a rail, a gateway or the path between the two. If neither is named, of every path.
struct Fault {
  Ailment ailment = Ailment::silent;
  std::optional<std::size_t> rail;
  std::optional<std::size_t> gateway;
  Duration from{};
  Duration until = for_ever;
};

struct Scenario {
  std::uint64_t seed = 0;
  std::size_t rails = 4;
  std::size_t gateways = 4;
  std::vector<Distance> distances;  ///< Of the rails, if they differ.
  Duration round_trip = 1ms;
  Duration think_time = 5ms;  ///< A server takes between half of this and all of it.
  double connection_speed = link_speed;
  std::vector<Fault> faults;
  PathPolicy policy;

  Direction direction = Direction::up;
  std::size_t requests = 100;
  std::uint64_t request_bytes = 5 * mib;
  std::size_t concurrency = 24;  ///< Requests under way or waiting.
  bool patient = false;
  Duration linger{};  ///< Probes go on until then, even if the work is done.

  [[nodiscard]] double bytes() const { return static_cast<double>(requests * request_bytes); }
};

struct Report {
  double seconds = 0;  ///< Until the last answer, or until a request was given up.
  std::string error;
  std::vector<std::string> news;
  std::size_t flights = 0;
  double duplicate_share = 0;
  std::vector<double> rail_bytes;
  std::vector<double> gateway_bytes;
  /// For each rail, when it first carried data after the last fault had ended.
  std::vector<std::optional<Duration>> back_in_use;
  bool credits_returned = false;
};

/// Like a transfer, it stops at the first request that is given up.
Report run(const Scenario& scenario);

}  // namespace railyard::simulation
