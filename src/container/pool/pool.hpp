#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "container/container.hpp"
#include "store/engine.hpp"

namespace railyard {

struct PoolTarget {
  std::string location;
  std::string endpoints;  ///< Set for an S3 store with gateways of its own.

  /// Parses a location, optionally followed by "?endpoints=" and a list.
  static PoolTarget parse(std::string_view text);
  bool operator==(const PoolTarget&) const = default;
};

/// A folder or prefix of containers that share targets and a quota. These fields are stored as the
/// properties of the pool's own log, which is like a container's.
struct Pool {
  static constexpr std::string_view home = ".railyard-pool";
  /// The file at each target's root that names its pool, and shows that its file system is mounted.
  static constexpr std::string_view marker = ".railyard-target";

  Location location;
  std::string id;
  std::vector<PoolTarget> targets;  ///< Numbered from 1.
  std::uint64_t quota_bytes = 0;    ///< 0 for none.
  std::string group;                ///< A Unix group's number, or empty.
  std::string endpoints;
  std::uint64_t record = 0;  ///< The number of the log record that this was read from.

  [[nodiscard]] std::optional<std::uint32_t> group_id() const;
};

/// Whether `root` has a pool's first record. Unlike find_pool(), it throws if access is denied.
bool has_pool_record(Store& root);

/// The pool at `location`. Nothing if there provably is none, or none that this user may see.
std::optional<Pool> find_pool(EngineHandle& engine, const Location& location);

/// Whether `parent` is a sticky folder, such as /tmp, and `home` in it belongs to neither this user
/// nor the owner of `parent`. Anyone could have planted the records in such a `home`.
bool is_planted(Store& parent, Store& home);

/// The pool that has a target at this location now, if there is one to be seen.
std::optional<Pool> pool_of_target(EngineHandle& engine, const Location& location);

/// Reads the pool again if a target has been replaced since `pool` was read; otherwise nothing.
std::optional<Pool> pool_if_changed(EngineHandle& engine, const Pool& pool);

/// Opens the folder of the pool's own log.
std::unique_ptr<Store> open_pool_home(EngineHandle& engine, const Pool& pool);

/// Writes each target's marker, and then the pool's record. If the markers name a pool at this same
/// location, whose record has been lost, the new pool takes its id. Idempotent.
Pool create_pool(EngineHandle& engine, Pool pool);

/// Opens the root of a target or, with a `label`, that container's folder on the target.
std::unique_ptr<Store> open_target(EngineHandle& engine, const Pool& pool, std::uint32_t number,
                                   std::string_view label = {});

/// Checks the target's marker. Returns why the target is disabled, or nothing if it is enabled.
std::optional<std::string> probe_target(EngineHandle& engine, const Pool& pool,
                                        std::uint32_t number);

/// Rewrites an enabled target's marker if the pool has moved to another location.
void update_marker_location(EngineHandle& engine, const Pool& pool, std::uint32_t number);

/// Puts an empty target in service, at the old one's location or at a new one. Each container then
/// has to be repaired. Refuses to leave behind a target that is up and has the only copy of any
/// data.
void replace_target(EngineHandle& engine, Pool& pool, std::uint32_t number,
                    const PoolTarget& target);

/// Like replace_target(), at the old location, for one of the `disabled` targets. It refuses an
/// empty place that should have data which cannot be rebuilt: that may be a bare mount point, under
/// which new versions would be hidden.
void reinstate_target(EngineHandle& engine, Pool& pool, std::uint32_t number,
                      const std::vector<std::uint32_t>& disabled);

/// The endpoints to use for the pool's own store: the client's and, unless discovery is off, the
/// pool's. If any of the client's is HTTPS, only HTTPS ones are added. Empty if the pool adds none.
std::string discovered_endpoints(const Config& config, const Pool& pool);

/// Throws unless a container of the pool may have this label.
void check_label(const Pool& pool, std::string_view label);

/// The folders of a pool's own location, or of a target, that hold a log.
std::vector<std::string> labels_in(Store& root);
std::vector<std::string> labels_in(EngineHandle& engine, const Pool& pool);

/// The stored size of a container's, or a pool's, versions, edits and unfinished transfers, copies
/// and parity included. If `next`, a record that is about to be written, is given, its transfers
/// are counted in place of its container's current ones.
std::uint64_t stored_bytes(const Container& container, const Record* next = nullptr);
std::uint64_t stored_bytes(EngineHandle& engine, const Pool& pool, const Record* next = nullptr);

/// 0 is no quota.
void set_quota(EngineHandle& engine, Pool& pool, std::uint64_t bytes);

/// The pool's quota now, which may have changed since `pool` was read.
std::uint64_t current_quota(EngineHandle& engine, const Pool& pool);

}  // namespace railyard
