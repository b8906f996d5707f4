#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "launch/report.hpp"
#include "railyard/settings.hpp"

// The protocol between a RemoteLauncher and the agent on each host: a LaunchSpec goes out, and
// lines of events come back.
namespace railyard::launch {

inline constexpr std::string_view agent_name = "host-agent";

/// What an agent is to run. It holds secrets, so it never appears on a command line, or unencrypted
/// in a file.
struct LaunchSpec {
  std::string launcher;
  std::string executable;
  std::string folder;
  std::vector<std::string> words;  ///< The worker's arguments.
  Environment environment;         ///< Overrides the host's own variables.
  Duration wait{};
  /// The agent's own host, then the hosts that it is to start. Empty if many agents get the same
  /// spec.
  std::vector<std::string> hosts;

  /// How long a host may be silent.
  [[nodiscard]] Duration silence_timeout() const { return wait + 10s; }
};

std::optional<std::string> from_hex(std::string_view hex);

std::string encode_spec(const LaunchSpec& spec);
LaunchSpec decode_spec(std::string_view bytes);

enum class EventKind : char {
  busy = 'b',  ///< A heartbeat: the worker has used CPU time since the last one.
  idle = 'i',
  piece = 'p',   ///< A piece of an encoded HostReport.
  report = 'r',  ///< The last piece of a HostReport.
};

struct Event {
  std::string_view label;  ///< What the launcher printed before the event.
  std::string_view sender;
  EventKind kind = EventKind::busy;
  std::string bytes;
};

/// Both return lines short enough that no launcher cuts them or mixes them with other hosts'.
std::string heartbeat_line(std::string_view sender, EventKind kind);
std::string report_lines(const HostReport& report);

/// Returns nothing for a line that is not an agent's. The event's views point into `line`.
std::optional<Event> parse_event(std::string_view line);
/// Returns nothing if a piece was lost or changed. The caller must fill in the report's `host`.
std::optional<HostReport> decode_report(std::string_view bytes);

}  // namespace railyard::launch
