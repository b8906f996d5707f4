#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "railyard/containers.hpp"

namespace railyard {

struct PoolOptions {
  /// Folders, which are made if missing, or S3 prefixes. One with gateways of its own ends in
  /// "?endpoints=LIST". With none, data goes to the pool's own location.
  std::vector<std::string> targets;
  std::string quota;  ///< A size, such as "10T". Copies and parity count.
  std::string group;  ///< Keeps the pool's folders for this Unix group, and nobody else.
  /// The endpoints of the pool's S3 store, for clients that are given only some.
  std::string endpoints;
};

struct Space {
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
};

struct TargetInfo {
  /// Counts from 1. It is 0 for the pool's own location, if the pool has no other targets.
  std::uint32_t number = 0;
  std::string location;
  std::string endpoints;
  std::string problem;         ///< Why it is disabled; empty if it is not.
  std::optional<Space> space;  ///< Of the target's file system. Unset for S3.
};

struct PoolInfo {
  std::string location;
  std::string id;
  std::string group;
  std::string endpoints;
  std::vector<TargetInfo> targets;
  std::uint64_t container_count = 0;
  std::optional<std::uint64_t> quota_bytes;
  std::uint64_t used_bytes = 0;  ///< As the quota counts them.
  std::optional<Space> space;    ///< Summed over the targets' file systems, each once.
  /// A target is disabled, or lacks what it should mirror. Only verifying finds damaged data.
  bool needs_repair = false;
  std::vector<std::string> to_repair;  ///< The labels of the containers that this concerns.
};

/// Makes, inspects and destroys pools. A container at POOL/LABEL belongs to the pool. Calls behave
/// as Client's do.
class RAILYARD_API Pools {
 public:
  explicit Pools(Client client = Client()) : client_(std::move(client)) {}

  /// Also succeeds if the pool exists already with exactly these options. Given the targets of a
  /// pool whose own location was lost, it brings that pool back.
  PoolInfo create(std::string_view pool, const PoolOptions& options = {},
                  const Monitor& monitor = {}) const;
  [[nodiscard]] PoolInfo query(std::string_view pool, const Monitor& monitor = {}) const;
  /// `quota` is as in PoolOptions; if it is empty, the pool has none. Nothing is removed. Running
  /// jobs heed it from their next save, and mounts within seconds.
  PoolInfo set_quota(std::string_view pool, std::string_view quota,
                     const Monitor& monitor = {}) const;

  /// In the order of their labels.
  [[nodiscard]] std::vector<ContainerInfo> containers(std::string_view pool,
                                                      const Monitor& monitor = {}) const;
  /// Returns the containers that were destroyed with the pool. It may be killed and called again.
  std::vector<ContainerInfo> destroy(std::string_view pool, const DestroyOptions& options = {},
                                     const Monitor& monitor = {}) const;

 private:
  Client client_;
};

}  // namespace railyard
