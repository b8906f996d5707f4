// The calls of Containers that make, change and destroy.

#include <algorithm>

#include "api/call.hpp"
#include "api/describe.hpp"
#include "base/error.hpp"
#include "container/gc/destroy.hpp"
#include "container/ops/attributes.hpp"
#include "container/ops/diff.hpp"
#include "container/ops/properties.hpp"
#include "container/ops/prune_versions.hpp"
#include "container/ops/transfers.hpp"
#include "container/ops/version_guard.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {
namespace {

struct Existing : OpenedContainer {
  Existing(Call& call, std::string_view location)
      : OpenedContainer(call, Location::parse(location)) {
    require();
  }
};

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

void check_keep(std::optional<std::uint64_t> keep) {
  if (keep == 0U)
    fail(ErrorKind::invalid, "--keep 0 would remove each checkpoint at once; give 1 or more");
}

}  // namespace

ContainerInfo Containers::create(std::string_view container, const ContainerOptions& options,
                                 const Monitor& monitor) const {
  check_keep(options.keep);
  const ObjectClass object_class =
      options.oclass.empty() ? ObjectClass() : ObjectClass::parse(options.oclass);

  Call call(client_, monitor);
  const Location location = Location::parse(container).resolved();
  refuse_object_at(call, location);
  refuse_changing_versions(call, location);
  OpenedContainer opened(call, location);
  return create_container(opened.container, location, object_class, options);
}

ContainerInfo Containers::query(std::string_view container, const Monitor& monitor) const {
  Call call(client_, monitor);
  return describe_container(Existing(call, container).container,
                            Location::parse(container).resolved());
}

ContainerInfo Containers::set_keep(std::string_view container, std::optional<std::uint64_t> keep,
                                   const Monitor& monitor) const {
  check_keep(keep);
  Call call(client_, monitor);
  Existing opened(call, container);
  railyard::set_keep(opened.container, keep);
  return describe_container(opened.container, Location::parse(container).resolved());
}

void Containers::diff(std::string_view container, std::string_view from, std::string_view to,
                      const DifferenceVisitor& visit, const Monitor& monitor) const {
  Call call(client_, monitor);
  const Existing opened(call, container);
  const VersionRecord before = opened.require(from);
  const VersionRecord after = opened.require(to);
  read_unless_removed(opened.container, before, [&] {
    read_unless_removed(opened.container, after,
                        [&] { diff_trees(*opened.store, before.tree, after.tree, visit); });
  });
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
}

AttributeMap Containers::attributes(std::string_view container, const Monitor& monitor) const {
  Call call(client_, monitor);
  return attributes_of(Existing(call, container).container.state());
}

Version Containers::snapshot(std::string_view container, std::string_view name,
                             const SnapshotOptions& options, const Monitor& monitor) const {
  Call call(client_, monitor);
  Existing opened(call, container);
  const VersionRecord made =
      railyard::snapshot(opened.container, std::string(name), options.from, options.replace);
  if (options.replace) {
    best_effort(call.context(), "free what the name stood for",
                [&] { free_deleted(opened.container); });
  }
  return describe_version(made);
}

Version Containers::rollback(std::string_view container, std::string_view name,
                             const Monitor& monitor) const {
  Call call(client_, monitor);
  Existing opened(call, container);
  const VersionRecord made = roll_back(opened.container, std::string(name));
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
  Removal removal = describe_removal(prune_versions(call, opened.container, options));
  for (const PendingVersion& transfer : opened.container.transfers()) {
    if (std::ranges::count(removal.cancelled, transfer.id, &TransferInfo::id) == 0) {
      removal.unfinished.push_back(outline_transfer(transfer));
    }
  }
  return removal;
}

}  // namespace railyard
