#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace railyard {

struct RailInfo {
  std::string name;
  std::vector<std::string> addresses;
  bool up = false;
  std::optional<std::uint64_t> link_mbit;
  std::optional<unsigned> numa_node;
  std::optional<unsigned> nearest_gpu;
};

struct EndpointInfo {
  std::string url;
  std::string address;             ///< Empty if the name is resolved for each connection.
  std::vector<std::string> rails;  ///< Those that have a route to it.
};

struct SettingValue {
  std::string name;
  std::string value;
  std::string origin;
};

/// What a transfer would use. Finding it out sends nothing to the store.
struct NetworkView {
  std::vector<RailInfo> rails;
  std::vector<EndpointInfo> endpoints;
  std::vector<SettingValue> settings;
};

struct PathCheck {
  std::string rail;
  std::string endpoint;
  std::string error;  ///< Empty if the path works.
  double latency_seconds = 0;
  double up_bytes_per_second = 0;
  double down_bytes_per_second = 0;
};

struct Finding {
  bool fatal = false;  ///< Transfers fail, rather than run slowly.
  std::string problem;
  std::string fix;
};

/// What a folder's file system did when one node tried each call.
struct FileSystemCheck {
  std::string kind;    ///< Such as "nfs" or "lustre"; else its number from statfs, in hexadecimal.
  bool local = false;  ///< Railyard believes its cached answers.
  bool modes = false;
  bool times = false;
  bool symbolic_links = false;
  bool hard_links = false;
  bool extended_attributes = false;
  bool acls = false;
  bool locks = false;
  bool folder_sync = false;
  // These two cannot be tried, and follow from the kind.
  bool trusts_syncfs = false;
  bool trusts_holes = false;
};

struct NetworkCheck {
  std::vector<PathCheck> paths;
  // Each of these is unset if no working path allowed its test.
  std::optional<bool> same_objects;
  std::optional<bool> checks_crc32c;
  std::optional<bool> checks_md5;
  std::optional<bool> create_if_absent;
  std::optional<double> clock_skew_seconds;
  std::vector<Finding> findings;
  /// Set for a folder, which otherwise has only `create_if_absent` and `findings`.
  std::optional<FileSystemCheck> file_system;
};

}  // namespace railyard
