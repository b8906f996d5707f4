#include "container/ops/prune_versions.hpp"

#include <algorithm>

#include "container/format/catalogue.hpp"
#include "container/gc/destroy.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {
namespace {

// Accepts a version that is already removed, since a rerun of prune has still to free its data.
void require_present_or_removed(const Container& container, std::string_view name) {
  bool known = false;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    known = catalogue.by_name(name) ||
            std::ranges::count(catalogue.removed(), name, &PendingVersion::name) > 0;
  });
  if (!known) std::ignore = container.require(name);
}

}  // namespace

Pruned prune_versions(EngineHandle& engine, Container& container, const PruneOptions& options) {
  const VersionFilter choice =
      options.keep ? beyond_newest_checkpoints(*options.keep) : named(options.name);
  options.keep ? require_whole_survivor(container, choice)
               : require_present_or_removed(container, options.name);
  Pruned pruned = prune(container, choice, options.dry_run);
  if (const Pool* pool = options.dry_run ? nullptr : pool_of(container.store())) {
    if (std::ranges::all_of(container.store().with_targets(), &Store::is_enabled))
      clear_tombstones(engine, *pool);
  }
  return pruned;
}

}  // namespace railyard
