#include "launch/protocol.hpp"

#include <fmt/core.h>

#include <charconv>

#include "base/codec.hpp"
#include "base/text.hpp"
#include "railyard/error.hpp"

namespace railyard::launch {
namespace {

// Marks an agent's lines, since login scripts and launchers print to the same stream.
constexpr std::string_view marker = "@railyard ";
// srun keeps a line whole up to 1,024 bytes.
constexpr std::size_t piece_bytes = 320;

struct PackedSpec {
  LaunchSpec spec;
  std::vector<std::string> variables;  // Names and values in turn.
  std::int64_t wait_ns = 0;

  static void fields(auto& self, auto& codec) {
    codec(self.spec.launcher, self.spec.executable, self.spec.folder, self.spec.words,
          self.spec.hosts, self.variables, self.wait_ns);
  }
};

std::string line_of(std::string_view sender, EventKind kind, std::string_view bytes) {
  return fmt::format("{}{} {}{}\n", marker, sender, static_cast<char>(kind), to_hex(bytes));
}

}  // namespace

std::optional<std::string> from_hex(std::string_view hex) {
  std::string bytes;
  for (; hex.size() >= 2; hex.remove_prefix(2)) {
    unsigned char byte = 0;
    if (std::from_chars(hex.data(), hex.data() + 2, byte, 16).ptr != hex.data() + 2) break;
    bytes += static_cast<char>(byte);
  }
  return hex.empty() ? std::optional(bytes) : std::nullopt;
}

std::string encode_spec(const LaunchSpec& spec) {
  PackedSpec packed{.spec = spec, .wait_ns = spec.wait.count()};
  for (const auto& [name, value] : spec.environment) {
    packed.variables.insert(packed.variables.end(), {name, value});
  }
  return to_frame(encode(packed));
}

LaunchSpec decode_spec(std::string_view bytes) {
  constexpr std::string_view source = "the launch spec";
  auto packed = decode<PackedSpec>(from_frame(bytes, source), source);
  for (std::size_t at = 0; at + 1 < packed.variables.size(); at += 2) {
    packed.spec.environment[packed.variables[at]] = packed.variables[at + 1];
  }
  packed.spec.wait = Duration(packed.wait_ns);
  return packed.spec;
}

std::string heartbeat_line(std::string_view sender, EventKind kind) {
  return line_of(sender, kind, {});
}

std::string report_lines(const HostReport& report) {
  const std::string frame = to_frame(encode(report));
  std::string lines;
  for (std::size_t at = 0; at < frame.size(); at += piece_bytes) {
    const bool last = at + piece_bytes >= frame.size();
    lines += line_of(report.host, last ? EventKind::report : EventKind::piece,
                     std::string_view(frame).substr(at, piece_bytes));
  }
  return lines;
}

std::optional<Event> parse_event(std::string_view line) {
  const std::size_t start = line.rfind(marker);
  if (start == std::string_view::npos) return std::nullopt;
  const auto words = split(trim(line.substr(start + marker.size())), ' ');
  if (words.size() != 2 || words[1].empty()) return std::nullopt;
  return Event{.label = line.substr(0, start),
               .sender = words[0],
               .kind = static_cast<EventKind>(words[1].front()),
               .bytes = from_hex(words[1].substr(1)).value_or("")};
}

std::optional<HostReport> decode_report(std::string_view bytes) {
  try {
    return decode<HostReport>(from_frame(bytes, "a report"), "a report");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace railyard::launch
