// Why collecting is safe beside writers that sleep for any time:
//
//   1. A tree takes old objects only from the trees of the record before its own, or from an open
//      transfer's parent. So a committed object that none of those reach is never needed again.
//   2. A transfer is reserved before it writes. So a folder that was listed before a record was
//      read, and that the record does not know, belongs to a transfer that has ended.
//   3. An edit's object is written before any record knows it, but a commit may add it only while
//      the ledger admits its epoch: while that is at or above the floor, or is spared. An epoch is
//      never admitted again, so what is not admitted, and in no tree, is garbage.
//
// To raise the floor:
//
//   1. Append a record, the mark. A writer that takes a pin from now on sees that record, and so
//      uses a later epoch.
//   2. List the pins. The floor is the lowest of their `from` epochs and of the mark: this one with
//      no grace, and otherwise the one before.
//   3. Append the floor, and spare the older epochs that the pins name.
//
// A pin only keeps a slow writer's commit from failing. It is the floor that keeps the trees whole.
#include "container/gc/collector.hpp"

#include <algorithm>
#include <atomic>
#include <set>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/edits.hpp"
#include "container/gc/live_set.hpp"
#include "container/gc/pins.hpp"
#include "container/gc/plain_files.hpp"
#include "container/ops/links.hpp"
#include "container/pool/targets.hpp"
#include "data/segment.hpp"
#include "io/parallel.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

// A collection lists every object of edits, so the more are live, the more garbage it waits for.
constexpr std::uint64_t min_garbage_objects = 256;
constexpr std::uint64_t live_objects_per_garbage_object = 256;
// A file of larger objects takes time to read, so those are freed only once in an interval.
constexpr std::uint64_t max_small_object_bytes = 256 * kib;
// Every record carries the spared epochs. With more of them, the floor waits instead.
constexpr std::size_t max_spared_epochs = 256;
constexpr std::size_t objects_removed_at_once = 1000;

void remove_files_unless(Store& store, std::string_view folder,
                         const std::function<bool(const ObjectInfo&)>& stays) {
  std::vector<std::string> garbage;
  store.list(folder, Listing::tree, [&](const ObjectInfo& info) {
    if (info.type != FileType::folder && !stays(info)) garbage.push_back(info.key);
    if (garbage.size() == objects_removed_at_once) store.remove(std::exchange(garbage, {}));
    return true;
  });
  store.remove(garbage);
}

void remove_own_folders(Store& store, std::string_view id) {
  run_together(store, {[&] { discard_work(store, layout::work_of(id)); },
                       [&] {
                         for_each_enabled_target(store, [&](Store& target, std::uint32_t) {
                           remove_tree(target, layout::data_of(id));
                         });
                       }});
}

/// The removed versions and cancelled transfers of one record that have something to free.
class Sweep {
 public:
  /// The versions whose ids are in `going` count as removed.
  Sweep(Store& store, const Record& record, Catalogue& catalogue,
        const std::set<std::string>& going = {})
      : versions(catalogue.marked_deleted()), live_(store) {
    if (versions.empty() && going.empty()) return;
    std::vector<VersionRecord> needed;
    for (VersionRecord& version : catalogue.in_use())
      (going.contains(version.transfer.id) ? versions : needed).push_back(std::move(version));
    for (const PendingVersion& transfer : record.transfers) {
      if (!transfer.parent) continue;
      if (auto parent = catalogue.outcome_of({transfer.parent->id, transfer.parent->sequence}))
        needed.push_back(std::move(*parent));
    }
    std::set<std::string> whole;
    for (const VersionRecord& version : needed) whole.insert(layout::data_of(version.base));
    drop_owners_of(whole);
    drop_owners_of(add_live_objects(needed));
    std::erase_if(versions, [&](const VersionRecord& version) {
      return held_bytes(version) > 0 && held_bytes(version) == version.held_bytes;
    });
  }

  std::vector<VersionRecord> versions;

  [[nodiscard]] bool is_live(std::string_view key) const { return live_.has(key); }

  /// The size of the version's own objects that other trees need.
  [[nodiscard]] std::uint64_t held_bytes(const VersionRecord& version) const {
    if (!version.owns_data()) return 0;
    return live_.totals_in(layout::data_of(version.transfer.id)).bytes +
           live_.totals_in(version.transfer.folder).bytes;
  }

  [[nodiscard]] std::uint64_t freed_bytes() const {
    std::uint64_t bytes = 0;
    for (const VersionRecord& version : versions)
      bytes += version.own_bytes() - std::min(version.own_bytes(), held_bytes(version));
    return bytes;
  }

 private:
  void drop_owners_of(const std::set<std::string>& folders) {
    std::erase_if(versions, [&](const VersionRecord& version) {
      return version.owns_data() && (folders.contains(layout::data_of(version.transfer.id)) ||
                                     folders.contains(version.transfer.folder));
    });
  }

  // Returns the folders of which it is unknown what is needed, because an index is damaged.
  std::set<std::string> add_live_objects(const std::vector<VersionRecord>& needed) {
    for (const VersionRecord& version : versions) {
      if (!version.owns_data()) continue;
      live_.watch(layout::data_of(version.transfer.id));
      live_.watch(version.transfer.folder);
    }
    std::set<std::string> unknown;
    const auto is_watched = [&](const std::string& folder) { return live_.watches(folder); };
    for (const VersionRecord& version : needed) {
      try {
        if (std::ranges::any_of(version.shares, is_watched)) live_.add(version.tree);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::damaged) throw;
        unknown.insert(version.shares.begin(), version.shares.end());
      }
    }
    return unknown;
  }

  LiveSet live_;
};

// Returns false if some of the data is on a disabled target, and so is left to a later run. Mirrors
// of the index on other disabled targets become orphans, which free_orphans() removes.
bool free_data(Container& container, const VersionRecord& version, const Sweep& sweep) {
  Store& store = container.store();
  const PendingVersion& transfer = version.transfer;
  if (version.is_committed() && !version.owns_data()) return true;
  const auto is_reachable = [&] {
    const Stores stores = store.with_targets();
    return std::ranges::all_of(transfer.placement.targets, [&](std::uint32_t number) {
      return target_of(stores, number).is_enabled();
    });
  };
  const bool was_reachable = is_reachable();
  if (!version.is_committed()) {
    ignore_races([&] { container.discard(transfer); });
    return was_reachable && is_reachable();
  }

  // Only the index tells which files to remove once their target is back.
  const bool plain = has_plain_files(transfer.placement);
  if (plain && !was_reachable) return false;
  const IsLive is_live = [&](std::string_view key) { return sweep.is_live(key); };
  try {
    remove_links(store, version, is_live);
    if (!version.leaves_files)
      remove_plain_files(store, version, is_live, container.context().runtime);
  } catch (const Error& error) {
    // The index goes last, so an earlier run has removed the files.
    if (error.kind() != ErrorKind::damaged) throw;
  }
  if (plain && !is_reachable()) return false;
  ignore_races([&] {
    if (sweep.held_bytes(version) == 0) return remove_own_folders(store, transfer.id);
    for_each_enabled_target(store, [&](Store& target, std::uint32_t) {
      remove_files_unless(target, layout::data_of(transfer.id), [&](const ObjectInfo& file) {
        return is_live(file.key) || (plain && name_in_parent(file.key).starts_with("tree-"));
      });
    });
  });
  return was_reachable && is_reachable();
}

bool is_last_full_collection_old(const Container& container) {
  const std::int64_t last_ns = container.state().edits.last_full.time_ns;
  return Duration(container.context().runtime.wall_time_ns() - last_ns) > collection_interval;
}

bool is_full_collection_due(const Container& container) {
  return container.state().edits.has_garbage() && is_last_full_collection_old(container);
}

/// What one collection of edits may delete.
struct Scope {
  std::uint64_t below_epoch = 0;
  bool is_full = false;
  std::vector<ShardRef> spared_trees;
  Epochs spared_epochs;

  [[nodiscard]] bool has(std::uint64_t epoch) const {
    return epoch < below_epoch && !spared_epochs.contains(epoch);
  }
};

std::optional<Scope> append_mark(Container& container, Grace grace) {
  std::optional<Scope> scope;
  container.write_txn([&](Record& next, Catalogue&) {
    scope.reset();
    if (next.properties.contains(destroyed_property)) return;
    EditLedger& ledger = next.edits;
    if (grace == Grace::none) {
      scope = {next.number, true};
    } else if (is_time_to_collect(container)) {
      const bool is_full = is_full_collection_due(container);
      scope = {(is_full ? ledger.last_full : ledger.last).number,
               is_full,
               {ledger.last.tree, ledger.last_full.tree}};
    } else {
      return;
    }
    ledger.garbage_objects = 0;
    ledger.last = {next.number, container.context().runtime.wall_time_ns()};
    if (next.newest && next.newest->edits != Edits::none) {
      // A tree that is all in shards takes no room in the records to come.
      TreeReader tree(container.store(), next.newest->tree, &container.shards());
      TreeWriter shards = edit_shard_writer(container, next);
      const TreeRef in_shards = shards.update(tree, {}, false);
      shards.flush();
      ledger.last.tree = in_shards.root;
      if (is_edited_head(*next.newest)) next.newest->tree = in_shards;
    }
    if (scope->is_full) ledger.last_full = ledger.last;
    next.operations.emplace_back("mark");
  });
  return scope;
}

// Has the ledger admit no epoch in the scope. Narrows the scope if it would have to spare too many.
void raise_floor(Container& container, Scope& scope) {
  container.write_txn([&](Record& next, Catalogue&) {
    refuse_if_destroyed(container);
    EditLedger& ledger = next.edits;
    Epochs candidates = scope.spared_epochs;
    candidates.insert(ledger.spared.begin(), ledger.spared.end());
    std::uint64_t floor = std::max(ledger.floor, scope.below_epoch);
    std::vector<std::uint64_t> spared;
    for (const std::uint64_t epoch : candidates) {
      if (epoch >= floor || !ledger.admits(epoch) || scope.has(epoch)) continue;
      if (spared.size() < max_spared_epochs) {
        spared.push_back(epoch);
      } else {
        floor = scope.below_epoch = epoch;
      }
    }
    if (floor == ledger.floor && spared == ledger.spared) return;
    ledger.floor = floor;
    ledger.spared = std::move(spared);
    next.operations.emplace_back("free edits");
  });
  container.sync_head();
}

// Returns the size of the objects of data that stay.
std::uint64_t remove_dead_edits(Store& store, const Scope& scope, const LiveSet& live,
                                const Runtime& runtime) {
  const std::vector<std::string> folders = folders_in(store, layout::edits);
  std::atomic<std::uint64_t> left_bytes = 0;
  parallel_for(folders.size(), store.traits().concurrency, [&](std::size_t index) {
    bool is_empty = true;
    remove_files_unless(store, folders[index], [&](const ObjectInfo& file) {
      const bool is_data = name_in_parent(file.key).starts_with("object-");
      const std::uint64_t bytes = file.fingerprint.size;
      // What has no epoch is a temporary file. To remove it can only make its upload fail.
      const auto epoch = epoch_of(file.key);
      const bool stays = epoch ? !scope.has(*epoch) || live.has(file.key) ||
                                     (is_data && !scope.is_full && bytes > max_small_object_bytes)
                               : !has_expired(file, runtime);
      if (stays && is_data) left_bytes += bytes;
      is_empty = is_empty && !stays;
      return stays;
    });
    const auto group = parse_unsigned(name_in_parent(folders[index]));
    if (is_empty && group && *group < scope.below_epoch / epochs_in_a_folder)
      ignore_races([&] { remove_if_empty(store, folders[index]); });
  });
  return left_bytes;
}

void collect_edits(Container& container, Grace grace) {
  Store& store = container.store();
  // A writer that was killed before its first commit has left objects, and no trace in the ledger.
  const EditLedger& known = container.state().edits;
  if (known.last_full.time_ns == 0 && !known.has_garbage() && is_empty_folder(store, layout::edits))
    return;
  std::optional<Scope> scope = append_mark(container, grace);
  if (!scope) return;
  Pin pinned = read_gc_pins(container);
  scope->below_epoch = std::min(scope->below_epoch, pinned.from);
  scope->spared_epochs = std::move(pinned.older);
  raise_floor(container, *scope);

  std::optional<LiveSet> live;
  ShardRef marked;
  std::uint64_t written_bytes = 0;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    live.emplace(store).watch(layout::edits);
    for (const VersionRecord& version : catalogue.in_use()) {
      if (version.edits != Edits::none) live->add(version.tree);
    }
    marked = record.edits.last.tree;
    written_bytes = record.edits.written_bytes;
  });
  const LiveSet::Totals needed = live.value().totals_in(layout::edits);
  scope->spared_trees.push_back(marked);
  for (const ShardRef& tree : scope->spared_trees) {
    try {
      live.value().add({tree});
    } catch (const Error& error) {
      // A collection with no grace may have freed that older tree already.
      if (error.kind() != ErrorKind::damaged) throw;
    }
  }
  std::atomic<std::uint64_t> left_bytes = 0;
  for_each_enabled_target(store, [&](Store& target, std::uint32_t) {
    left_bytes += remove_dead_edits(target, *scope, live.value(), container.context().runtime);
  });

  const Epochs& spared = scope->spared_epochs;
  const std::uint64_t swept =
      std::min<std::uint64_t>(scope->below_epoch, spared.empty() ? ~0ULL : *spared.begin());
  // A disabled target was not listed, but still has what the trees need.
  const std::uint64_t freed_bytes =
      written_bytes - std::min(written_bytes, std::max(left_bytes.load(), needed.stored_bytes));
  container.write_txn([&](Record& next, Catalogue&) {
    refuse_if_destroyed(container);
    next.edits.freed_bytes = std::max(next.edits.freed_bytes, freed_bytes);
    next.edits.live_objects = needed.objects;
    if (scope->is_full) next.edits.swept = std::max(next.edits.swept, swept);
    next.operations.emplace_back("count edits");
  });
}

}  // namespace

bool is_time_to_collect(const Container& container) {
  const EditLedger& ledger = container.state().edits;
  return is_full_collection_due(container) ||
         ledger.garbage_objects >=
             std::max(min_garbage_objects, ledger.live_objects / live_objects_per_garbage_object);
}

void look_for_dead_writers(Container& container) {
  if (!container.state().edits.has_garbage() && is_last_full_collection_old(container))
    remove_expired_gc_pins(container);
}

std::uint64_t collect(Container& container, Grace grace) {
  collect_edits(container, grace);
  return free_deleted(container);
}

std::uint64_t free_deleted(Container& container) {
  Store& store = container.store();
  std::optional<Sweep> planned;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    planned.emplace(store, record, catalogue);
  });
  Sweep& sweep = planned.value();
  if (sweep.versions.empty()) return 0;
  container.sync_head();

  std::vector<std::optional<VersionRecord>> freed(sweep.versions.size());
  parallel_for(freed.size(), store.traits().concurrency, [&](std::size_t index) {
    bool is_freed = true;
    ignore_races([&] { is_freed = free_data(container, sweep.versions[index], sweep); });
    if (is_freed) freed[index] = sweep.versions[index];
  });
  sweep.versions.clear();
  for (auto& version : freed) {
    if (version) sweep.versions.push_back(std::move(*version));
  }
  container.write_txn([&](Record& next, Catalogue& catalogue) {
    bool is_news = false;
    for (const VersionRecord& version : sweep.versions) {
      const std::uint64_t held_bytes = sweep.held_bytes(version);
      if (held_bytes == 0) catalogue.mark_freed(version);
      if (held_bytes == 0 || catalogue.mark_partly_freed(version.transfer, held_bytes))
        is_news = true;
    }
    if (is_news) next.operations.emplace_back("free");
  });
  return sweep.freed_bytes();
}

std::uint64_t freed_without(const Container& container, const std::vector<VersionRecord>& going) {
  std::set<std::string> ids;
  for (const VersionRecord& version : going) ids.insert(version.transfer.id);
  std::uint64_t bytes = 0;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    bytes = Sweep(container.store(), record, catalogue, ids).freed_bytes();
  });
  return bytes;
}

void free_orphans(Container& container) {
  Store& store = container.store();
  std::set<std::string> with_work;
  std::set<std::string> with_data;
  const auto list_ids = [](Store& holder, std::string_view folder, std::set<std::string>& ids) {
    for (const std::string& key : folders_in(holder, folder)) {
      const std::string_view id = name_in_parent(key);
      if (id.size() == 32 && id.find_first_not_of("0123456789abcdef") == id.npos) ids.emplace(id);
    }
  };
  run_together(store, {[&] { list_ids(store, layout::work, with_work); },
                       [&] {
                         for (Store* target : store.with_targets()) {
                           if (target->is_enabled()) list_ids(*target, layout::data, with_data);
                         }
                       }});

  const auto drop_known = [&](const Record& record, Catalogue& catalogue) {
    for (const VersionRecord& version : catalogue.in_use()) with_data.erase(version.base);
    for (const VersionRecord& version : catalogue.marked_deleted()) {
      with_data.erase(version.transfer.id);
      if (!version.is_committed()) with_work.erase(version.transfer.id);
    }
    for (const PendingVersion& transfer : record.transfers) {
      with_data.erase(transfer.id);
      with_work.erase(transfer.id);
    }
  };
  container.read_txn(drop_known);
  if (with_work.empty() && with_data.empty()) return;
  container.open();
  if (container.is_gone()) return;
  container.read_txn(drop_known);
  container.sync_head();
  for (const std::string& id : with_work)
    ignore_races([&] { discard_work(store, layout::work_of(id)); });
  for (const std::string& id : with_data) ignore_races([&] { remove_own_folders(store, id); });
}

}  // namespace railyard
