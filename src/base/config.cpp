#include "base/config.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <limits>

#include "base/error.hpp"
#include "base/launch.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"

namespace railyard {
namespace {

constexpr auto strategy_names =
    std::to_array<std::string_view>({"adaptive", "round_robin", "least_connections", "rank"});

constexpr unsigned max_count_value = std::numeric_limits<std::int32_t>::max();
// Small enough that many timeouts can be added to an Instant without overflow.
constexpr Duration max_timeout = std::chrono::hours(1000);

[[noreturn]] void refuse(const Settings::Value& value, std::string_view allowed) {
  fail(ErrorKind::invalid, "{} cannot be '{}'; use {}", value.origin, value.text, allowed);
}

unsigned to_count(const Settings::Value& value, unsigned most = max_count_value) {
  const auto number = parse_unsigned(value.text);
  if (!number || *number > most) refuse(value, fmt::format("a whole number from 0 to {}", most));
  return static_cast<unsigned>(*number);
}

bool to_switch(const Settings::Value& value) {
  const auto on = parse_switch(value.text);
  if (!on) refuse(value, "1, true, yes or on, or 0, false, no or off");
  return *on;
}

unsigned to_verbosity(const Settings::Value& value) {
  constexpr std::uint64_t most = 2;
  if (const auto number = parse_unsigned(value.text))
    return static_cast<unsigned>(std::min(*number, most));
  const auto on = parse_switch(value.text);
  if (!on) refuse(value, "0, 1 or 2");
  return *on ? 1 : 0;
}

// The process may change its folder later, as a mount's daemon does.
std::string to_path(const Settings::Value& value) {
  if (value.text.empty()) return "";
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(value.text, error);
  if (error || value.text == "-" || value.text.find("://") != std::string::npos)
    refuse(value, "a local file's path");
  return path;
}

std::uint64_t to_memory(const Settings::Value& value) {
  const auto bytes = parse_size(value.text);
  if (!bytes || *bytes < min_memory_bytes) {
    refuse(value,
           fmt::format("a size of at least {}MiB, such as 256MiB or 1.5G", min_memory_bytes / mib));
  }
  return *bytes;
}

Duration to_timeout(const Settings::Value& value) {
  const auto duration = parse_duration(value.text);
  if (!duration || *duration < 1ms || *duration > max_timeout) {
    refuse(value, "a time from 1ms to 1000h, such as 30, 2.5s or 5m");
  }
  return *duration;
}

Strategy to_strategy(const Settings::Value& value) {
  std::string name = lowercase(value.text);
  std::ranges::replace(name, '-', '_');
  const auto* found = std::ranges::find(strategy_names, name);
  if (found == strategy_names.end()) {
    refuse(value, "adaptive, round_robin, least_connections or rank");
  }
  return static_cast<Strategy>(found - strategy_names.begin());
}

Settings::Value strategy_setting(const Settings& settings) {
  constexpr const char* s3dlio_variable = "S3_LOAD_BALANCE_STRATEGY";
  Settings::Value own = settings.get("strategy");
  const auto borrowed = lookup(settings.environment(), s3dlio_variable);
  if (own.origin == "default" && borrowed) return {*borrowed, s3dlio_variable};
  return own;
}

Launch launch_of(const Settings& settings) {
  Launch launch = read_launch(settings.environment());
  if (const Settings::Value rank = settings.get("rank"); !rank.text.empty()) {
    // Processes that a script starts with its own --rank values all inherit the script's local
    // rank, which is then wrong.
    if (to_count(rank) != launch.rank) launch.local_rank.reset();
    launch.rank = to_count(rank);
    launch.size_is_guess =
        launch.size_is_guess || launch.origin == "default" || launch.rank >= launch.size;
    launch.origin = rank.origin;
    launch.size = std::max(launch.size, launch.rank + 1);
  }
  if (const Settings::Value size = settings.get("size"); !size.text.empty()) {
    launch.size = to_count(size);
    launch.size_is_guess = false;
    if (launch.size <= launch.rank)
      refuse(size, fmt::format("more than the rank, {}", launch.rank));
  }
  return launch;
}

}  // namespace

Config parse_config(Settings settings) {
  Config config{.settings = std::move(settings)};
  const Settings& given = config.settings;
  config.memory_bytes = to_memory(given.get("memory"));
  config.anonymous = to_switch(given.get("anonymous"));
  config.wait = to_timeout(given.get("wait"));
  config.quiet = to_switch(given.get("quiet"));
  config.verbose = to_verbosity(given.get("verbose"));
  config.log_file = to_path(given.get("log-file"));
  config.metrics_file = to_path(given.get("metrics-file"));
  config.protect_first = to_switch(given.get("protect-first"));
  config.start_afresh = to_switch(given.get("start-afresh"));

  PathPolicy& policy = config.policy;
  const Settings::Value strategy = strategy_setting(given);
  config.strategy_origin = strategy.origin;
  policy.strategy = to_strategy(strategy);
  policy.launch = launch_of(given);
  if (const Settings::Value gpu = given.get("gpu"); !gpu.text.empty()) policy.gpu = to_count(gpu);
  policy.numa_range = to_count(given.get("numa-range"));
  policy.near_only = to_switch(given.get("near-only"));
  policy.health_sensitivity = static_cast<int>(to_count(given.get("health-sensitivity"), 1000));
  policy.retry_count = to_count(given.get("retry-count"));
  policy.transaction_timeout = to_timeout(given.get("transaction-timeout"));
  policy.discovery = !to_switch(given.get("no-discovery"));
  return config;
}

std::string node_name(const Settings& settings) {
  if (std::string given = settings.get("node").text; !given.empty()) return given;
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

std::string_view name_of(Strategy strategy) {
  return strategy_names.at(static_cast<std::size_t>(strategy));
}

}  // namespace railyard
