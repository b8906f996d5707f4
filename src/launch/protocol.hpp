#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "launch/report.hpp"
#include "railyard/settings.hpp"

// What passes between a launch and its agents: an order goes out, and lines of events come back.
namespace railyard::launch {

inline constexpr std::string_view agent_name = "host-agent";

/// It holds secrets, so it never stands on a command line or, as it is, in a file.
struct Order {
  std::string launcher;
  std::string executable;
  std::string folder;
  std::vector<std::string> words;  ///< The worker's arguments.
  Environment environment;         ///< Laid over the host's own.
  Duration wait{};
  /// The agent's own name, then the hosts that it is to start. Empty if many agents share the
  /// order.
  std::vector<std::string> hosts;

  /// How long a host may be silent.
  [[nodiscard]] Duration patience() const { return wait + 10s; }
};

std::optional<std::string> from_hex(std::string_view hex);

std::string encode_order(const Order& order);
Order decode_order(std::string_view bytes);

enum class EventKind : char {
  busy = 'b',  ///< The worker has run since the last event.
  idle = 'i',
  piece = 'p',   ///< Of an encoded report.
  report = 'r',  ///< Its last piece.
};

struct Event {
  std::string_view label;  ///< What the launcher put before it.
  std::string_view sender;
  EventKind kind = EventKind::busy;
  std::string bytes;
};

/// Lines short enough that no launcher cuts them or mixes them with other hosts'.
std::string pulse_line(std::string_view sender, EventKind kind);
std::string report_lines(const HostReport& report);

/// Nothing for a line that is not an agent's. The views point into the line.
std::optional<Event> parse_event(std::string_view line);
/// Nothing if a piece was lost or changed. The report lacks its host.
std::optional<HostReport> decode_report(std::string_view bytes);

}  // namespace railyard::launch
