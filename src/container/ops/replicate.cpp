// A replica is an ordinary save whose source is a version's index and objects. So it is checked,
// resumed, shared and committed as any other save is.
#include "container/ops/replicate.hpp"

#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index.hpp"
#include "container/format/index_merge.hpp"
#include "container/format/layout.hpp"
#include "container/format/tombstone.hpp"
#include "container/ops/history.hpp"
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

Original original_of(const Container& source, const VersionRecord& version) {
  return {source.state().container, version.transfer.id, version.transfer.sequence};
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
                  .original = original_of(container, version)};
  source.complete = [&](VersionRecord& replica) {
    copy_node_trees(store, version, destination, replica, container.context().runtime);
  };
  return source;
}

// Copying again what the destination's `keep`, or its user, has removed would never end.
void drop_removed_replicas(std::vector<VersionRecord>& versions, Store& store,
                           const Context& context) {
  Container destination(store, context);
  if (!destination.open()) return;
  std::set<std::string> removed;
  destination.read_txn([&](const Record& record, Catalogue& catalogue) {
    const std::uint64_t earlier = number_in(record, destroyed_through_property).value_or(0);
    for (const PendingVersion& transfer : catalogue.removed()) {
      if (transfer.original && transfer.sequence > earlier) removed.insert(transfer.original->id);
    }
  });
  for (const VersionRecord& present : destination.versions()) {
    if (present.transfer.original) removed.erase(present.transfer.original->id);
  }
  std::erase_if(versions, [&](const VersionRecord& version) {
    return removed.contains(version.transfer.id);
  });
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
  if (options.all) drop_removed_replicas(versions, store, context);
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
      read_unless_removed(source, version, [&] {
        worker ? save_with_crew(from, store, request, *worker, false, context)
               : save_version(from, store, request, context);
      });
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
