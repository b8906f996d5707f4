#include "container/ops/properties.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/gc/prune.hpp"
#include "container/gc/usage.hpp"
#include "container/ops/attributes.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {

ContainerInfo create_container(Container& container, const Location& location,
                               const ObjectClass& object_class, const ContainerOptions& options) {
  Properties properties{{std::string(object_class_property), object_class.name}};
  if (options.pack) properties.emplace(pack_property, "1");
  if (options.incremental) properties.emplace(incremental_property, "1");
  if (options.keep) properties.emplace(keep_property, std::to_string(*options.keep));

  place_on(container.store(), object_class, options.pack, 0);
  if (!container.open_or_create(properties)) container.sync_head();
  ContainerInfo info = describe_container(container, location);
  if (info.oclass != object_class.name || info.pack != options.pack || info.keep != options.keep ||
      info.incremental != options.incremental || !container.property(destroyed_property).empty()) {
    fail(ErrorKind::conflict,
         "{} is a container already, with other properties; railyard cont query shows them",
         info.location);
  }
  return info;
}

void set_keep(Container& container, std::optional<std::uint64_t> keep) {
  const std::string key(keep_property);
  container.write_txn([&](Record& next, Catalogue&) {
    if (keep) {
      next.properties[key] = std::to_string(*keep);
    } else {
      next.properties.erase(key);
    }
    next.operations.emplace_back("set keep");
  });
}

ContainerInfo describe_container(const Container& container, const Location& location) {
  const std::vector<VersionRecord> versions = container.versions();
  const Pool* pool = pool_of(container.store());
  const Record& state = container.state();
  const std::string object_class = container.property(object_class_property);
  ContainerInfo info{.location = location.text(),
                     .label = location.name(),
                     .id = state.container,
                     .pool = pool != nullptr ? pool->location.text() : "",
                     .oclass = object_class.empty() ? ObjectClass().name : object_class,
                     .pack = container.property(pack_property) == "1",
                     .keep = parse_unsigned(container.property(keep_property)),
                     .version_count = versions.size(),
                     .newest = state.newest ? state.newest->transfer.name : "",
                     .transfer_count = state.transfers.size(),
                     .attributes = attributes_of(state)};
  for (const VersionRecord& version : versions) {
    if (version.transfer.kind == snapshot_kind) ++info.snapshot_count;
  }
  const Usage usage = usage_of(container);
  info.bytes = usage.version_bytes + usage.held_bytes + usage.edited_bytes;
  info.incremental = container.property(incremental_property) == "1";
  info.held_bytes = usage.held_bytes;
  info.edited_bytes = usage.edited_bytes;
  info.unfinished_bytes = usage.unfinished_bytes + uncommitted_edit_bytes(container);
  info.stored_bytes = usage.stored_bytes;
  return info;
}

}  // namespace railyard
