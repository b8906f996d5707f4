#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace railyard::cli::report {

/// An event of the log, or those of several nodes as one. Times are in seconds since 1970.
struct Span {
  double start = 0;
  double end = 0;
  std::string name;
  std::uint64_t bytes = 0;
  std::string cause;  ///< Of a stall, or what held a transfer back.
  std::string error;
  std::string node;
  std::string message;

  [[nodiscard]] double seconds() const { return end - start; }
};

struct Traffic {
  double start = 0;
  double end = 0;
  double bytes = 0;
};

/// What some log files say.
struct History {
  double start = 0;
  double end = 0;
  /// By the kind of event, in the order of their starts. A "job" is one run, up to its last event.
  std::map<std::string, std::vector<Span>, std::less<>> spans;
  std::map<std::string, std::vector<Traffic>> rails;
  std::uint64_t unreadable_lines = 0;

  [[nodiscard]] const std::vector<Span>& of(std::string_view kind) const;
};

/// Passes over lines that are not events, as a full disk leaves them. Throws for a file that has
/// only such lines, and if there is no event at all.
History read_history(const std::vector<std::string>& paths);

}  // namespace railyard::cli::report
