#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/units.hpp"
#include "railyard/settings.hpp"

namespace railyard {

enum class Strategy : std::uint8_t { adaptive, round_robin, least_connections, rank };

/// What a launcher's variables, or --rank, say about this process.
struct Launch {
  std::uint32_t rank = 0;
  std::uint32_t size = 1;
  std::optional<std::uint32_t> local_rank;  ///< Among the ranks of this node.
  std::optional<std::uint32_t> nodes;
  std::string origin = "default";  ///< The flag or variable that gave the rank.
  bool size_is_guess = false;      ///< No size was given, so `size` is just above the rank.

  bool operator==(const Launch&) const = default;
};

/// The settings that decide which path takes a request, and when it is given up.
struct PathPolicy {
  Strategy strategy = Strategy::adaptive;
  Launch launch;
  std::optional<unsigned> gpu;
  unsigned numa_range = 0;
  bool near_only = false;
  int health_sensitivity = 100;
  unsigned retry_count = 10;
  Duration transaction_timeout = 30s;
  bool discovery = true;

  bool operator==(const PathPolicy&) const = default;
};

/// Settings, checked and typed. Endpoints, rails and credentials stay text in `settings` until an
/// S3 store needs them, so a fault in them does not stop a copy between folders.
struct Config {
  Settings settings;
  PathPolicy policy;
  std::string strategy_origin;
  std::uint64_t memory_bytes = 0;
  Duration wait = 30s;
  bool anonymous = false;
  bool quiet = false;
  bool start_afresh = false;
  bool protect_first = false;
  unsigned verbose = 0;  ///< A LogLevel.
  /// Absolute, or empty.
  std::string log_file;
  std::string metrics_file;
};

inline constexpr std::uint64_t min_memory_bytes = 8 * mib;

/// Throws ErrorKind::invalid, naming the flag or variable, its value and what it may be.
Config parse_config(Settings settings);

std::string_view name_of(Strategy strategy);

/// The setting "node", or else the host name.
std::string node_name(const Settings& settings);

}  // namespace railyard
