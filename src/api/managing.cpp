// The calls of Containers that make, change and destroy.

#include <algorithm>

#include "api/call.hpp"
#include "api/describe.hpp"
#include "api/version_guard.hpp"
#include "base/error.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/destroy.hpp"
#include "container/ops/attributes.hpp"
#include "container/ops/transfers.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {
namespace {

struct Existing : Opened {
  Existing(Call& call, std::string_view location) : Opened(call, Location::parse(location)) {
    require();
  }

  void tidy_up() {
    best_effort(container.context(), "tidy up after the commit", [&] { container.update_hint(); });
  }
};

ContainerInfo describe_opened(const Opened& opened, const Location& location) {
  const Pool* pool = pool_of(*opened.store);
  return describe_container(opened.container, location,
                            pool != nullptr ? pool->location.text() : "");
}

Removal describe_removal(const Pruned& pruned) {
  Removal removal{.freed_bytes = pruned.freed_bytes};
  for (const VersionRecord& version : pruned.versions) {
    removal.versions.push_back(describe_version(version));
  }
  for (const PendingVersion& transfer : pruned.dead_transfers) {
    removal.cancelled.push_back(outline_transfer(transfer));
  }
  return removal;
}

// Accepts a version that is already removed, since a rerun of prune has still to free its data.
void require_present_or_removed(const Container& container, std::string_view name) {
  bool known = false;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    known = catalogue.by_name(name) || catalogue.has_removed([&](const PendingVersion& version) {
      return version.name == name;
    });
  });
  if (!known) std::ignore = container.require(name);
}

}  // namespace

ContainerInfo Containers::create(std::string_view container, const ContainerOptions& options,
                                 const Monitor& monitor) const {
  if (options.keep == 0U) {
    fail(ErrorKind::invalid, "--keep 0 would remove each checkpoint at once; give 1 or more");
  }
  const ObjectClass object_class =
      options.oclass.empty() ? ObjectClass() : ObjectClass::parse(options.oclass);
  Properties properties{{std::string(object_class_property), object_class.name}};
  if (options.pack) properties.emplace(pack_property, "1");
  if (options.keep) properties.emplace(keep_property, std::to_string(*options.keep));

  Call call(client_, monitor);
  const Location location = Location::parse(container).resolved();
  refuse_object_at(call, location);
  refuse_changing_versions(call, location);
  Opened opened(call, location);
  place_on(*opened.store, object_class, options.pack, 0);
  if (!opened.container.open_or_create(properties)) opened.container.sync_head();
  ContainerInfo info = describe_opened(opened, location);
  if (info.oclass != object_class.name || info.pack != options.pack || info.keep != options.keep ||
      !opened.container.property(destroyed_property).empty()) {
    fail(ErrorKind::conflict,
         "{} is a container already, with other properties; railyard cont query shows them",
         info.location);
  }
  best_effort(call.context(), "tidy up", [&] { opened.container.update_hint(); });
  return info;
}

ContainerInfo Containers::query(std::string_view container, const Monitor& monitor) const {
  Call call(client_, monitor);
  return describe_opened(Existing(call, container), Location::parse(container).resolved());
}

Removal Containers::destroy(std::string_view container, const DestroyOptions& options,
                            const Monitor& monitor) const {
  Call call(client_, monitor);
  const Location location = Location::parse(container).resolved();
  const auto store = open_container_store(call, location);
  require_folder_or_nothing(*store);
  Container to_destroy(*store, call.context());
  const auto ended = railyard::destroy(to_destroy, options.dry_run);
  if (!ended) fail_no_container(store->url(""));
  if (const Pool* pool = options.dry_run ? nullptr : pool_of(*store))
    register_tombstone(call, *pool, to_destroy, location.name());
  return describe_removal(*ended);
}

void Containers::set_attribute(std::string_view container, std::string_view name,
                               const std::optional<std::string>& value,
                               const Monitor& monitor) const {
  Call call(client_, monitor);
  Existing opened(call, container);
  railyard::set_attribute(opened.container, name, value);
  opened.tidy_up();
}

AttributeMap Containers::attributes(std::string_view container, const Monitor& monitor) const {
  Call call(client_, monitor);
  return attributes_of(Existing(call, container).container.state());
}

Version Containers::snapshot(std::string_view container, std::string_view name,
                             const Monitor& monitor) const {
  Call call(client_, monitor);
  Existing opened(call, container);
  const VersionRecord made = railyard::snapshot(opened.container, std::string(name));
  opened.tidy_up();
  return describe_version(made);
}

Version Containers::rollback(std::string_view container, std::string_view name,
                             const Monitor& monitor) const {
  Call call(client_, monitor);
  Existing opened(call, container);
  const VersionRecord made = roll_back(opened.container, std::string(name));
  opened.tidy_up();
  best_effort(call.context(), "remove old checkpoints",
              [&] { enforce_keep(opened.container, true); });
  return describe_version(made);
}

Removal Containers::prune(std::string_view container, const PruneOptions& options,
                          const Monitor& monitor) const {
  if (options.keep.has_value() != options.name.empty()) {
    fail(ErrorKind::invalid, "prune takes either --keep N or --name NAME; give one of them");
  }
  if (options.keep == 0U) {
    fail(ErrorKind::invalid,
         "--keep 0 would remove every checkpoint; give 1 or more, or remove a version by --name");
  }
  Call call(client_, monitor);
  Existing opened(call, container);
  const VersionFilter choice =
      options.keep ? beyond_newest_checkpoints(*options.keep) : named(options.name);
  options.keep ? require_whole_survivor(opened.container, choice)
               : require_present_or_removed(opened.container, options.name);
  Removal removal = describe_removal(railyard::prune(opened.container, choice, options.dry_run));
  if (const Pool* pool = options.dry_run ? nullptr : pool_of(*opened.store)) {
    if (std::ranges::all_of(opened.store->with_targets(), &Store::is_enabled))
      clear_tombstones(call, *pool);
  }
  for (const PendingVersion& transfer : opened.container.transfers()) {
    if (std::ranges::count(removal.cancelled, transfer.id, &TransferInfo::id) == 0) {
      removal.unfinished.push_back(outline_transfer(transfer));
    }
  }
  return removal;
}

}  // namespace railyard
