// A replica is an ordinary save whose source is a version's index and objects. So it is checked,
// resumed, shared and committed as any other save is.
#include "container/ops/replicate.hpp"

#include <algorithm>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index.hpp"
#include "container/format/index_merge.hpp"
#include "container/format/layout.hpp"
#include "container/format/tombstone.hpp"
#include "container/ops/history.hpp"
#include "container/ops/links.hpp"
#include "container/ops/replica_order.hpp"
#include "io/parallel.hpp"
#include "transfer/planner.hpp"

namespace railyard {
namespace {

// Writes, for each node of the original, an index of the replica's entries for that node's files.
void copy_node_trees(Store& source, const VersionRecord& original, Store& store,
                     VersionRecord& replica, Runtime& runtime) {
  if (original.node_trees.key.empty()) return;
  const std::string stem = layout::data_of(replica.transfer.id) + "tree-";
  std::vector<Row> nodes;
  TreeReader(source, {original.node_trees}).scan("", [&](const Row& row) {
    nodes.push_back(row);
    return true;
  });
  ShardCache shards;
  parallel_for(nodes.size(), concurrency_for({&source, &store}), [&](std::size_t number) {
    auto node = decode<NodeTree>(nodes[number].value, source.url(original.node_trees.key));
    IndexReader index(store, replica.tree, &shards);
    std::vector<Row> rows;
    scan_index(source, node.tree, [&](const IndexEntry& file) {
      auto copy = index.find(file.entry.path);
      if (!copy)
        fail_damaged(location_of(source, node.tree), "it has a file that its version lacks");
      std::ranges::move(rows_of(std::move(*copy)), std::back_inserter(rows));
    });
    TreeWriter writer(store, stem, runtime);
    node.tree = {writer.write_root(0, writer.write_level(0, std::move(rows)))};
    writer.flush();
    nodes[number].value = encode(node);
  });
  replica.transfer.nodes = original.transfer.nodes;
  TreeWriter writer(store, stem, runtime);
  replica.node_trees = writer.write_root(0, writer.write_level(0, std::move(nodes)));
  writer.flush();
}

// The first original's id tells a version's copies apart from all else, however many hops away.
// Their order is that of the container they are copied from, which may hold others between them.
Original original_of(const Container& source, const PendingVersion& transfer) {
  return {source.state().container, transfer.original ? transfer.original->id : transfer.id,
          transfer.sequence};
}

SaveSource source_of(const Container& container, const VersionRecord& version, Store& destination) {
  Store& store = container.store();
  SaveSource source(
      store.with_targets(), [&](Planner& planner, const SaveRequest&, const Context&) {
        scan_index(store, version.tree, [&](IndexEntry file) {
          file.entry.writer = file.rank;
          planner.add(file.entry, file.extents, store, version.transfer.folder + file.entry.path);
        });
      });
  source.model = {.kind = version.transfer.kind,
                  .dataset = version.transfer.dataset,
                  .made_from = version.transfer.made_from,
                  .original = original_of(container, version.transfer)};
  source.complete = [&](VersionRecord& replica) {
    copy_node_trees(store, version, destination, replica, container.context().runtime);
    mark_links_pending(destination, replica, /*is_routed=*/false);
  };
  return source;
}

// A version never changes, so two that have one of these ids in common have the same files.
std::vector<std::string> ids_of(const PendingVersion& transfer) {
  if (transfer.original) return {transfer.id, transfer.original->id};
  return {transfer.id};
}

bool has_id_in(const PendingVersion& transfer, const std::set<std::string>& ids) {
  return std::ranges::any_of(ids_of(transfer), [&](const auto& id) { return ids.contains(id); });
}

std::uint64_t destroyed_through(const Record& record) {
  return number_in(record, destroyed_through_property).value_or(0);
}

bool comes_from(const VersionRecord& version, const Container& container) {
  const std::optional<Original>& original = version.transfer.original;
  return original && original->container == container.state().container &&
         original->sequence > destroyed_through(container.state());
}

// Copying again what the destination's `keep`, or its user, has removed would never end.
void drop_removed_versions(std::vector<VersionRecord>& versions, const Container& destination) {
  std::set<std::string> removed;
  std::set<std::string> removed_own;
  std::set<std::string> present;
  destination.read_txn([&](const Record& record, Catalogue& catalogue) {
    for (const PendingVersion& transfer : catalogue.removed()) {
      if (transfer.sequence <= destroyed_through(record)) continue;
      for (const std::string& id : ids_of(transfer)) removed.insert(id);
      removed_own.insert(transfer.id);
    }
  });
  for (const VersionRecord& version : destination.versions()) {
    for (const std::string& id : ids_of(version.transfer)) present.insert(id);
  }
  std::string own;
  std::erase_if(versions, [&](const VersionRecord& version) {
    const bool goes = has_id_in(version.transfer, removed) && !has_id_in(version.transfer, present);
    if (goes && (comes_from(version, destination) || has_id_in(version.transfer, removed_own)))
      own = version.transfer.name;
    return goes;
  });
  if (own.empty()) return;
  destination.context().notify(
      fmt::format("left out what {} has had and removed, such as '{}'; --name brings one back",
                  destination.store().url(""), own));
}

// The oldest version with one of these ids that the container has, or has had.
std::optional<PendingVersion> oldest_with_id_in(const std::set<std::string>& ids,
                                                const Container& container) {
  std::optional<PendingVersion> oldest;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    const auto consider = [&](const PendingVersion& transfer) {
      if (has_id_in(transfer, ids) && transfer.sequence > destroyed_through(record) &&
          (!oldest || transfer.sequence < oldest->sequence))
        oldest = transfer;
    };
    oldest.reset();
    std::ranges::for_each(catalogue.removed(), consider);
    std::ranges::for_each(catalogue.versions(), consider, &VersionRecord::transfer);
  });
  return oldest;
}

// The destination may have the version's original, or a replica of that. Or it may have had one,
// whose place in the history the copy must take: else an old version that comes back would become
// the newest, and `keep` would remove later ones.
void relate_to_destination(SaveSource& source, const VersionRecord& version,
                           const Container& destination, bool replace) {
  const std::vector<std::string> own_ids = ids_of(version.transfer);
  const std::set<std::string> ids(own_ids.begin(), own_ids.end());
  const auto holder = destination.find(version.transfer.name);
  if (holder) {
    // With --replace, a replica from this very source may be laid out anew.
    const bool is_replaceable = replace && have_one_original(holder->transfer, source.model);
    if (is_replaceable || !has_id_in(holder->transfer, ids)) return;
    source.equal_version = holder;
  }
  const std::optional<PendingVersion> known =
      holder ? std::optional(holder->transfer) : oldest_with_id_in(ids, destination);
  if (known) {
    source.model.original = known->original.value_or(original_of(destination, *known));
  } else if (comes_from(version, destination)) {
    // The destination has lost the records that knew it.
    source.model.original = version.transfer.original;
  }
}

void require_kept(Container& destination, const std::string& name) {
  if (!destination.open() || destination.find(name)) return;
  fail(ErrorKind::conflict,
       "'{}' is older than the checkpoints that {} keeps, so its copy has been removed; raise that "
       "number with railyard cont set --keep, or copy it to another container",
       name, destination.store().url(""));
}

std::vector<VersionRecord> choose_versions(const Container& source,
                                           const ReplicateOptions& options) {
  if (!options.name.empty() && !options.name.ends_with(edited_suffix))
    return {source.require(options.name)};
  const VersionRecord live = source.require(options.name);
  const auto newest = options.name.empty() ? source.newest_version() : std::nullopt;
  std::vector<VersionRecord> versions =
      options.all ? source.versions() : std::vector<VersionRecord>();
  if (!options.all && newest) versions = {*newest};
  if (versions.empty()) {
    fail(ErrorKind::not_found,
         "the edits in {} are in no version; name them with railyard snapshot, and replicate that",
         source.store().url(""));
  }
  if (is_edited_head(live)) {
    source.context().notify(
        fmt::format("the edits in {} are in no version, and are not copied; railyard snapshot "
                    "makes one of them",
                    source.store().url("")));
  }
  return versions;
}

}  // namespace

std::vector<std::string> replicate(const Container& source, Store& store,
                                   const ReplicateOptions& options,
                                   const std::optional<WorkerSetup>& worker,
                                   const std::string& node, Context& context) {
  std::vector<VersionRecord> versions = choose_versions(source, options);
  Container destination(store, context);
  const bool exists = destination.open();
  if (exists && options.all) drop_removed_versions(versions, destination);
  std::vector<std::string> names;
  std::optional<Error> failure;
  for (const VersionRecord& version : versions) {
    const SaveRequest request{.name = version.transfer.name,
                              .replace = options.replace,
                              .node = node,
                              .object_class = options.oclass,
                              .pack = options.pack,
                              .allow_empty = true,
                              .incremental = options.incremental,
                              .attributes = version.transfer.attributes};
    SaveSource from = source_of(source, version, store);
    // Else every run that brings an archive up to date would read all of it.
    from.trusts_replica = options.all && !options.replace;
    try {
      if (exists) relate_to_destination(from, version, destination, options.replace);
      read_unless_removed(source, version, [&] {
        worker ? save_with_crew(from, store, request, *worker, false, context)
               : save_version(from, store, request, context);
      });
      if (exists && !options.all) require_kept(destination, request.name);
      names.push_back(request.name);
    } catch (const VersionRemoved& removal) {
      // The source's job goes on meanwhile, and its `keep` removes the oldest versions.
      if (!options.all) throw;
      context.notify(removal.what());
    } catch (const Error& error) {
      // Neither a name that has moved, such as `best`, nor an old version that has been purged may
      // keep the later versions from the archive.
      if (error.kind() != ErrorKind::conflict && error.kind() != ErrorKind::damaged) throw;
      if (failure) context.notify(failure->what());
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
  return names;
}

}  // namespace railyard
