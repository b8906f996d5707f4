#pragma once

#include <memory>

#include "container/format/record.hpp"
#include "store/engine.hpp"

namespace railyard {

struct Pool;

/// Opens the store of the container at a location. It must not outlive `engine`.
///
/// If the location's parent is a pool, keys made by layout::on_target() lead to the pool's targets,
/// and records and shards are mirrored to every target that is enabled before they count as
/// written. The pool is looked up when it is first needed.
std::unique_ptr<Store> open_container_store(EngineHandle& engine, const Location& location);

/// The store's pool. Null unless the store came from open_container_store(), and is in a pool.
const Pool* pool_of(Store& store);

/// The container's own location, with nothing routed or mirrored.
Store& home_of(Store& store);

/// Throws ErrorKind::no_space if the transfer would take the store's pool past its quota.
/// The transfers that the next record ends do not count.
void refuse_past_quota(Store& store, const PendingVersion& transfer, const Record& next);

struct Quota {
  std::uint64_t bytes = 0;
  std::uint64_t used_bytes = 0;
};

/// The present quota of the store's pool, if there is one. `next` is as for refuse_past_quota().
std::optional<Quota> quota_of(Store& store, const Record* next = nullptr);

}  // namespace railyard
