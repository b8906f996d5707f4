#include "context.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/value_syntax.hpp"
#include "format.hpp"
#include "json.hpp"
#include "railyard/text.hpp"

namespace railyard::cli {

Context::Context(const Settings& settings, bool json, Output& output)
    : settings_(settings),
      json_(json),
      quiet_(parse_switch(settings.get("quiet").text).value_or(false)),
      output_(&output),
      client_(settings, console::say) {}

void Context::refuse_json(std::string_view command) const {
  if (json_) fail(ErrorKind::invalid, "{} prints no JSON; leave out --json", command);
}

void Context::summarize(std::string_view line) {
  if (!quiet_) print(printable(line) + '\n');
}

void Context::notice(std::string_view line) const {
  if (!quiet_) console::say(line);
}

void Context::report(std::string_view done, const Summary& summary) {
  if (json_) {
    print(to_json(summary));
  } else {
    summarize(fmt::format("{} {}", done, format_transfer(summary.totals, summary.seconds)));
  }
}

}  // namespace railyard::cli
