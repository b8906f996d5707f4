#include "context.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "console.hpp"
#include "format.hpp"
#include "json.hpp"
#include "railyard/text.hpp"

namespace railyard::cli {
namespace {

// Need not validate: the Client's constructor rejects a value that is neither on nor off.
bool is_on(const Settings::Value& value) {
  return std::ranges::any_of(std::array{"1", "true", "yes", "on"}, [&](const char* word) {
    return ::strcasecmp(value.text.c_str(), word) == 0;
  });
}

}  // namespace

Context::Context(const Settings& settings, bool json, Output& output)
    : settings_(settings),
      json_(json),
      quiet_(is_on(settings.get("quiet"))),
      output_(&output),
      client_(settings, [quiet = quiet_](std::string_view notice) {
        if (!quiet) console::say(notice);
      }) {}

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

bool Context::shows_progress() const { return !quiet_ && console::is_terminal(); }

}  // namespace railyard::cli
