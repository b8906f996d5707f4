#include "container/pool/destroy_pool.hpp"

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/gc/destroy.hpp"
#include "container/pool/pool_info.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {
namespace {

// The first record goes first: without it, the location no longer counts as a pool.
void remove_pool_record(EngineHandle& engine, const Location& location) {
  const auto record = engine.open(location.child(Pool::home));
  record->remove({layout::record(1)});
  remove_tree(*record, "");
  remove_root_if_empty(*engine.open(location));
}

}  // namespace

std::vector<ContainerInfo> destroy_pool(EngineHandle& engine, const Location& location,
                                        const DestroyOptions& options) {
  if (!has_pool_record(*engine.open(location))) {
    const auto remains = engine.open(location.child(Pool::home));
    if (!remains->stat("", false) && is_empty_folder(*remains, "")) fail_no_pool(location);
    if (!options.dry_run) remove_pool_record(engine, location);
    return {};
  }

  const Pool pool = require_pool(engine, location);
  const std::vector<TargetInfo> targets = probe_targets(engine, pool);
  if (const auto lost = lost_labels(engine, pool, targets, labels_in(engine, pool));
      !lost.empty()) {
    fail(ErrorKind::damaged,
         "{} has lost its log, without which its files are unknown; railyard verify --repair "
         "brings it back",
         location.child(*lost.begin()).text());
  }
  std::vector<ContainerInfo> containers = describe_containers(engine, pool);
  if (!containers.empty() && !options.recursive) {
    fail(ErrorKind::conflict,
         "the pool {} still has containers, such as {}; destroy them first, or add --recursive",
         location.text(), containers.front().label);
  }
  if (options.dry_run) return containers;

  for (const std::string& folder : folders_in(*engine.open(location), "")) {
    if (without_slash(folder) == Pool::home || folder == "lost+found/") continue;
    const auto store = open_container_store(engine, location.child(without_slash(folder)));
    Container container(*store, engine.context());
    destroy(container, false, AbsentData::forgotten);
  }
  for (const TargetInfo& target : targets) {
    if (target.number == 0 || !target.problem.empty()) continue;
    open_target(engine, pool, target.number)->remove({std::string(Pool::marker)});
  }
  remove_pool_record(engine, location);
  return containers;
}

}  // namespace railyard
