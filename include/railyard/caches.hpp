#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/client.hpp"

namespace railyard {

/// What one cache holds of one dataset.
struct CacheEntry {
  std::string folder;
  std::string container;  ///< Empty if the cache does not say.
  std::string name;       ///< Empty unless it is a checkpoint or an output.
  /// "checkpoint", "output", "unfinished", or "copy" for what a restart has fetched.
  std::string kind;
  std::uint64_t bytes = 0;  ///< In this cache, with parity.
  bool is_durable = false;  ///< The container has it, or has had it.
  bool is_in_use = false;   ///< By a live job.
  bool is_removed = false;  ///< Or, in a dry run, would be.
};

struct CleanOptions {
  bool force = false;  ///< Also remove what is not durable. What is in use always stays.
  bool dry_run = false;
};

/// Looks into the caches that jobs keep below a folder, with the rights of this process's user.
class RAILYARD_API Caches {
 public:
  explicit Caches(Client client = Client()) : client_(std::move(client)) {}

  /// The ids of the users who have a cache there.
  [[nodiscard]] static std::vector<std::uint32_t> users(std::string_view folder);

  /// This user's datasets, by container, oldest first. It asks each container what is durable. If
  /// one cannot be asked, there is a notice, and the cache's own marks count.
  [[nodiscard]] std::vector<CacheEntry> list(std::string_view folder,
                                             const Monitor& monitor = {}) const;

  /// Makes this user's cache for the container, as a job would, or throws why it cannot. Returns
  /// the ids of the whole checkpoints that are in it. The container is not asked.
  [[nodiscard]] std::vector<std::string> prepare(std::string_view folder,
                                                 std::string_view container,
                                                 const Monitor& monitor = {}) const;

  /// Removes those that are durable, and returns what list() would have.
  std::vector<CacheEntry> clean(std::string_view folder, const CleanOptions& options = {},
                                const Monitor& monitor = {}) const;

 private:
  Client client_;
};

}  // namespace railyard
