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
  std::string endpoints;  ///< If it is an S3 store with gateways of its own.

  /// A location, and perhaps "?endpoints=" and a list.
  static PoolTarget parse(std::string_view text);
  bool operator==(const PoolTarget&) const = default;
};

/// A parent of containers. It is a log like theirs, whose properties say all of this.
struct Pool {
  static constexpr std::string_view home = ".railyard-pool";
  /// At each target's root: says whose it is, and shows that its file system is mounted.
  static constexpr std::string_view marker = ".railyard-target";

  Location location;
  std::string id;
  std::vector<PoolTarget> targets;  ///< Numbered from 1.
  std::uint64_t quota_bytes = 0;    ///< 0 for none.
  std::string group;                ///< A Unix group's number, or empty.
  std::string endpoints;
  std::uint64_t record = 0;  ///< The number of the one that it was read from.

  [[nodiscard]] std::optional<std::uint32_t> group_id() const;
};

/// Unlike find_pool(), it takes no refusal for an absence.
bool has_pool_record(Store& root);

/// Nothing if there provably is none, or none that this user may see.
std::optional<Pool> find_pool(EngineUse& engine, const Location& location);

/// In a folder such as /tmp, anyone could plant records. Whether `home`, which is in `parent`, is
/// such a stranger's.
bool is_planted(Store& parent, Store& home);

/// The pool that has a target at this location now, if there is one to be seen.
std::optional<Pool> pool_of_target(EngineUse& engine, const Location& location);

/// The pool as it is now, if a target has been replaced since.
std::optional<Pool> pool_if_changed(EngineUse& engine, const Pool& pool);

/// The folder of the pool's own log.
std::unique_ptr<Store> open_pool_home(EngineUse& engine, const Pool& pool);

/// Marks the targets, and then records the pool. If the targets carry the marks of a pool at this
/// very location, whose record has been lost, the new one takes its place. May be done again.
Pool create_pool(EngineUse& engine, Pool pool);

/// The root of a target, or of a container's folder in it.
std::unique_ptr<Store> open_target(EngineUse& engine, const Pool& pool, std::uint32_t number,
                                   std::string_view label = {});

/// Why the target is disabled, if it is.
std::optional<std::string> probe_target(EngineUse& engine, const Pool& pool, std::uint32_t number);

/// Tells an enabled target where its pool is now.
void note_move(EngineUse& engine, const Pool& pool, std::uint32_t number);

/// Puts an empty target in service, at the old one's location or at a new one. Each container then
/// has to be repaired. Refuses to leave behind a target that is up and has the only copy of any
/// data.
void replace_target(EngineUse& engine, Pool& pool, std::uint32_t number, const PoolTarget& target);

/// The endpoints to use for the pool's own store: the client's and, unless discovery is off, the
/// pool's. Where the client's are all HTTPS, so are these. Empty if the pool adds none.
std::string discovered_endpoints(const Config& config, const Pool& pool);

/// Throws unless a container of the pool may have this label.
void check_label(const Pool& pool, std::string_view label);

/// The folders of a pool's own location, or of a target, that hold a log.
std::vector<std::string> labels_in(Store& root);
std::vector<std::string> labels_in(EngineUse& engine, const Pool& pool);

/// What a container's versions and unfinished transfers take, copies and parity included.
/// A record that is about to be written speaks for its container's transfers.
std::uint64_t stored_bytes(const Container& container, const Record* next = nullptr);
std::uint64_t stored_bytes(EngineUse& engine, const Pool& pool, const Record* next = nullptr);

}  // namespace railyard
