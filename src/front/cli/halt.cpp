#include <limits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"
#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"
#include "time_syntax.hpp"

namespace railyard::cli {
namespace {

[[noreturn]] void refuse(const Arguments& arguments, std::string_view flag,
                         std::string_view allowed) {
  fail(ErrorKind::invalid, "--{} cannot be '{}'; use {}", flag, arguments.value(flag), allowed);
}

std::optional<Timestamp> time_of(const Arguments& arguments, std::string_view flag) {
  if (!arguments.has(flag)) return std::nullopt;
  const auto time = parse_time(arguments.value(flag), std::chrono::system_clock::now());
  if (!time) refuse(arguments, flag, "a time such as 2025-01-31T21:00, 21:00, +2h or @1738357200");
  return time;
}

Halt conditions_of(const Arguments& arguments) {
  Halt halt{.now = arguments.has("now") || arguments.flags.empty(),
            .after = time_of(arguments, "after"),
            .before = time_of(arguments, "before")};
  if (arguments.has("checkpoints")) {
    const auto count = parse_unsigned(trim(arguments.value("checkpoints")));
    if (!count || *count > std::numeric_limits<std::int32_t>::max()) {
      refuse(arguments, "checkpoints", "a whole number, such as 1 or 10");
    }
    halt.checkpoints = static_cast<std::uint32_t>(*count);
  }
  if (arguments.has("seconds")) {
    const auto span = parse_duration(arguments.value("seconds"));
    if (!span) refuse(arguments, "seconds", "a duration, such as 300 or 5m");
    halt.margin = std::chrono::ceil<std::chrono::seconds>(*span);
  }
  return halt;
}

Halt combined(Halt halt, const Halt& added) {
  halt.now = halt.now || added.now;
  if (added.checkpoints) halt.checkpoints = added.checkpoints;
  if (added.after) halt.after = added.after;
  if (added.before) halt.before = added.before;
  if (added.margin) halt.margin = added.margin;
  return halt;
}

std::vector<std::string> describe(const Halt& halt) {
  std::vector<std::string> lines;
  if (halt.now) lines.emplace_back("halt at the next chance");
  if (halt.checkpoints) {
    lines.push_back(
        fmt::format("halt after {}", format_count(*halt.checkpoints, "more checkpoint")));
  }
  if (halt.after) lines.push_back(fmt::format("halt after {}", format_time(*halt.after)));
  const std::string end = halt.before ? format_time(*halt.before) : "the job's end";
  if (halt.margin) {
    lines.push_back(fmt::format("halt {} s before {}", halt.margin->count(), end));
  } else if (halt.before) {
    lines.push_back(fmt::format("halt before {}, by the job's own margin", end));
  }
  if (lines.empty()) lines.emplace_back("no halt is set");
  return lines;
}

void halt(const Arguments& arguments, Context& context) {
  const std::string& container = arguments.operands[0];
  const Halt added = conditions_of(arguments);
  const bool clears = arguments.has("clear");
  const Halt halt =
      combined(clears ? Halt{} : context.client().halt(container, next_monitor()), added);
  if (clears || added != Halt{}) context.client().set_halt(container, halt, next_monitor());

  if (context.json()) return context.print(to_json(halt));
  for (const std::string& line : describe(halt)) {
    if (arguments.has("list")) {
      context.print(line + '\n');
    } else {
      context.summarize(line);
    }
  }
}

}  // namespace

Command halt_command() {
  return {.name = "halt",
          .operands = "CONTAINER",
          .summary = "Ask the jobs that checkpoint into a container to stop",
          .details =
              "Flags add to the conditions that are set; any one is enough, until --clear.\n"
              "A TIME is 2025-01-31T21:00 (local, or with a zone), 21:00, +2h or @SECONDS.",
          .flags = {{"now", "", "At the job's next chance; the default"},
                    {"checkpoints", "N", "After N more checkpoints"},
                    {"after", "TIME", "Once this time has passed"},
                    {"before", "TIME", "Ahead of this time, by the margin"},
                    {"seconds", "DURATION", "The margin; the job's own by default"},
                    {"list", "", "Print the conditions"},
                    {"clear", "", "Remove the conditions that are set"}},
          .examples = {"railyard halt /lustre/run42 --checkpoints 1",
                       "railyard halt s3://bucket/run42 --before 06:00 --seconds 600"},
          .run = halt};
}

}  // namespace railyard::cli
