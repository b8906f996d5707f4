#pragma once

#include "container/gc/prune.hpp"

namespace railyard {

class EngineHandle;
struct Pool;

/// What becomes of the data on a target that is disabled.
enum class AbsentData : std::uint8_t {
  awaited,   ///< The log stays, as a tombstone, until the data can be freed.
  forgotten  ///< The data stays on the target for good.
};

/// Removes every version and transfer, and then the container's own files. It may be killed and run
/// again. Returns nothing if there is neither a container nor the remains of one.
std::optional<Pruned> destroy(Container& container, bool dry_run,
                              AbsentData absent = AbsentData::awaited);

/// Call after destroy() in a pool. If the log has stayed as a tombstone, lists its label in the
/// pool.
void register_tombstone(EngineHandle& engine, const Pool& pool, const Container& destroyed,
                        std::string_view label);
/// Finishes destroying each container that register_tombstone() listed, if its targets are all
/// back.
void clear_tombstones(EngineHandle& engine, const Pool& pool);

/// Removes the store's root folder if it is empty. A failure to do so is ignored.
void remove_root_if_empty(Store& store);

}  // namespace railyard
