// Why garbage collection is safe beside writers:
//
//   1. A version can take a tree only from one that exists in the record before its own. So data
//      that is marked deleted, and shared by no version, is never needed again.
//   2. A transfer is reserved before it writes. So a folder that was listed before a record was
//      read, and that the record does not know, belongs to a transfer that has ended.
//   3. A record takes catalogue shards only from the one before it, or writes them under its own
//      number. So an older shard that the newest record does not reach is never reached again.
//
// Clocks and missing heartbeats only make a transfer a suspect. Its data is deleted only after a
// record has cancelled it.

#include "container/gc/prune.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/ballast.hpp"
#include "container/gc/edits.hpp"
#include "container/gc/plain_files.hpp"
#include "container/ops/links.hpp"
#include "container/ops/stored_objects.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

constexpr Duration abandoned_after = std::chrono::hours(24);
constexpr Duration suspect_watch_time = 5s;
constexpr std::uint64_t commits_between_gcs = 32;

struct Activity {
  std::uint32_t digest = 0;
  std::int64_t latest_ns = 0;
};

Activity activity_in(Store& store, const std::vector<std::string>& folders) {
  Activity activity;
  for (const std::string& folder : folders) {
    store.list(folder, Listing::tree, [&](const ObjectInfo& info) {
      activity.digest = crc32c(info.key + info.fingerprint.tag, activity.digest);
      activity.latest_ns = std::max(activity.latest_ns, info.attributes.modified_ns);
      return true;
    });
  }
  return activity;
}

/// The transfers, and the launches of crews, that nobody is going to finish.
struct DeadWork {
  std::vector<PendingVersion> transfers;
  std::vector<Rendezvous> launches;
};

DeadWork find_dead(const Container& container) {
  Store& store = container.store();
  const Context& context = container.context();
  struct Suspect {
    std::optional<PendingVersion> transfer;
    std::vector<std::string> folders;
    Activity before;
    std::optional<Rendezvous> launch;
  };
  std::vector<Suspect> suspects;
  std::set<std::string> owned_folders;
  for (const PendingVersion& transfer : container.transfers()) {
    Suspect suspect{transfer, {layout::work_of(transfer.id), layout::crew_home(transfer.crew)}};
    owned_folders.insert(suspect.folders.back());
    suspect.before = activity_in(store, suspect.folders);
    const Duration idle(context.runtime.wall_time_ns() -
                        std::max(suspect.before.latest_ns, transfer.begun_ns));
    const auto& newest = container.state().newest;
    const bool is_overtaken = transfer.kind == checkpoint_kind && newest &&
                              newest->transfer.kind == checkpoint_kind &&
                              newest->transfer.sequence > transfer.sequence;
    if (is_overtaken || idle > abandoned_after) suspects.push_back(std::move(suspect));
  }
  for (const std::string& folder : folders_in(store, layout::work)) {
    if (!name_in_parent(folder).starts_with("crew-") || owned_folders.contains(folder)) continue;
    suspects.push_back({std::nullopt, {folder}, activity_in(store, {folder})});
  }

  // Identify each launch before the wait, so that a newer one is not removed in its place.
  for (Suspect& suspect : suspects) suspect.launch = newest_launch(store, suspect.folders.back());

  DeadWork dead;
  if (!suspects.empty()) context.runtime.sleep(suspect_watch_time, context.stop);
  for (const Suspect& suspect : suspects) {
    if (activity_in(store, suspect.folders).digest != suspect.before.digest) continue;
    if (suspect.transfer) dead.transfers.push_back(*suspect.transfer);
    if (suspect.launch) dead.launches.push_back(*suspect.launch);
  }
  return dead;
}

std::set<std::string> bases_of(const std::vector<VersionRecord>& versions) {
  std::set<std::string> bases;
  for (const VersionRecord& version : versions) bases.insert(version.base);
  return bases;
}

bool owns_data(const VersionRecord& version) { return version.base == version.transfer.id; }

void remove_own_folders(Store& store, std::string_view id) {
  discard_work(store, layout::work_of(id));
  for (Store* target : store.with_targets()) {
    if (target->is_enabled()) remove_tree(*target, layout::data_of(id));
  }
}

// Returns false if some of the data is on a disabled target, and so is left to a later run. Mirrors
// of the index on other disabled targets become orphans, which free_orphans() removes.
bool free_data(Container& container, const VersionRecord& version) {
  Store& store = container.store();
  const PendingVersion& transfer = version.transfer;
  if (!version.tree.key.empty() && !owns_data(version)) return true;
  const auto is_reachable = [&] {
    const Stores stores = store.with_targets();
    return std::ranges::all_of(transfer.placement.targets, [&](std::uint32_t number) {
      return target_of(stores, number).is_enabled();
    });
  };
  const bool was_reachable = is_reachable();
  if (version.tree.key.empty()) {
    ignore_races([&] { container.discard(transfer); });
    return was_reachable && is_reachable();
  }
  // Only the index tells which files to remove once their target is back.
  const bool plain = ObjectClass::parse(transfer.placement.object_class).is_plain();
  if (plain && !was_reachable) return false;
  try {
    remove_links(store, version);
    if (!version.leaves_files) remove_plain_files(store, version, container.context().runtime);
  } catch (const Error& error) {
    // The index goes last, so an earlier run has removed the files.
    if (error.kind() != ErrorKind::damaged) throw;
  }
  if (plain && !is_reachable()) return false;
  ignore_races([&] { remove_own_folders(store, transfer.id); });
  return was_reachable && is_reachable();
}

void collect_shards(TreeReader& tree, const ShardRef& shard, std::optional<std::uint32_t> level,
                    std::set<std::string>& keys) {
  if (!keys.insert(shard.key).second || level == 0U) return;
  const auto loaded = tree.load(shard, level);
  if (loaded->level == 0) return;
  for (const Row& row : loaded->rows)
    collect_shards(tree, tree.child_of(row), loaded->level - 1, keys);
}

void free_old_catalogues(Container& container) {
  Store& store = container.store();
  std::set<std::string> live;
  container.read_txn([&](const Record& record, Catalogue&) {
    // Start again: a failed attempt has marked shards whose children it never visited.
    live.clear();
    TreeReader tree(store, record.catalogue);
    collect_shards(tree, record.catalogue, std::nullopt, live);
  });
  container.sync_head();
  // A target that was disabled may have mirrors of shards that are gone from the container's home.
  for (Store* holder : store.with_targets()) {
    if (!holder->is_enabled()) continue;
    std::vector<std::string> garbage;
    holder->list(layout::catalogue, Listing::folder, [&](const ObjectInfo& info) {
      const auto number = parse_unsigned(split(name_in_parent(info.key), '-').front());
      if (number && *number <= container.state().number && !live.contains(info.key)) {
        garbage.push_back(info.key);
      }
      return true;
    });
    holder->remove(garbage);
  }
}

// Frees what workers wrote after their transfer had ended, or left when they died after its commit.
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
  list_ids(store, layout::work, with_work);
  for (Store* target : store.with_targets()) {
    if (target->is_enabled()) list_ids(*target, layout::data, with_data);
  }

  container.open();
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    for (const VersionRecord& version : catalogue.in_use()) with_data.erase(version.base);
    for (const VersionRecord& version : catalogue.marked_deleted()) {
      with_data.erase(version.transfer.id);
      if (version.tree.key.empty()) with_work.erase(version.transfer.id);
    }
    for (const PendingVersion& transfer : record.transfers) {
      with_data.erase(transfer.id);
      with_work.erase(transfer.id);
    }
  });
  container.sync_head();
  for (const std::string& id : with_work) {
    ignore_races([&] { discard_work(store, layout::work_of(id)); });
  }
  for (const std::string& id : with_data) ignore_races([&] { remove_own_folders(store, id); });
}

std::vector<VersionRecord> unshared(std::vector<VersionRecord> deleted,
                                    const std::vector<VersionRecord>& versions) {
  const std::set<std::string> needed = bases_of(versions);
  std::erase_if(deleted,
                [&](const VersionRecord& version) { return needed.contains(version.transfer.id); });
  return deleted;
}

std::uint64_t size_of_data(const std::vector<VersionRecord>& versions) {
  std::uint64_t bytes = 0;
  for (const VersionRecord& version : versions) {
    if (owns_data(version)) bytes += version.transfer.bytes;
  }
  return bytes;
}

Pruned preview_prune(Container& container, const VersionFilter& filter) {
  Pruned pruned{container.versions()};
  filter(pruned.versions, container.state());
  pruned.freed_bytes = freed_without(container, pruned.versions);
  pruned.dead_transfers = find_dead(container).transfers;
  return pruned;
}

}  // namespace

std::uint64_t freed_without(const Container& container, const std::vector<VersionRecord>& going) {
  std::set<std::string> ids;
  for (const VersionRecord& version : going) ids.insert(version.transfer.id);
  std::uint64_t bytes = 0;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    std::vector<VersionRecord> deleted = catalogue.marked_deleted();
    std::vector<VersionRecord> staying;
    for (VersionRecord& version : catalogue.in_use()) {
      (ids.contains(version.transfer.id) ? deleted : staying).push_back(std::move(version));
    }
    bytes = size_of_data(unshared(std::move(deleted), staying));
  });
  return bytes;
}

void require_whole_survivor(const Container& container, const VersionFilter& filter) {
  Store& store = container.store();
  const std::vector<VersionRecord> all = container.versions();
  std::vector<VersionRecord> going = all;
  filter(going, container.state());
  if (going.empty()) return;
  std::string finding;
  for (const VersionRecord& version : all | std::views::reverse) {
    const PendingVersion& transfer = version.transfer;
    if (transfer.kind != checkpoint_kind || transfer.bytes == 0) continue;
    const bool goes = std::ranges::count(going, transfer.id, [](const VersionRecord& each) {
                        return each.transfer.id;
                      }) > 0;
    if (const auto missing = find_missing_object(store, version)) {
      if (finding.empty()) finding = fmt::format("'{}' lacks {}", transfer.name, *missing);
      continue;
    }
    if (!goes) return;
    // Another prune may have removed, and freed, the newer ones that this state of the log lists.
    Container now = container;
    if (now.open() && now.state().catalogue != container.state().catalogue)
      return require_whole_survivor(now, filter);
    fail(ErrorKind::damaged,
         "will not remove '{}', the newest whole checkpoint of {}, as {}; mend that version, or "
         "remove it with prune --name",
         transfer.name, store.url(""), finding);
  }
}

void make_room_for_records(Container& container) {
  if (!release_ballast(container.store()))
    best_effort(container.context(), "free old lists of versions",
                [&] { free_old_catalogues(container); });
}

std::uint64_t free_deleted(Container& container) {
  std::vector<VersionRecord> garbage;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    garbage = catalogue.marked_deleted();
    if (!garbage.empty()) garbage = unshared(std::move(garbage), catalogue.in_use());
  });
  if (garbage.empty()) return 0;
  container.sync_head();
  std::erase_if(garbage, [&](const VersionRecord& version) {
    bool freed = true;
    ignore_races([&] { freed = free_data(container, version); });
    return !freed;
  });
  if (!garbage.empty()) {
    container.write_txn([&](Record& next, Catalogue& catalogue) {
      for (const VersionRecord& version : garbage) catalogue.mark_freed(version);
      next.operations.emplace_back("free");
    });
  }
  container.update_hint();
  free_old_catalogues(container);
  return size_of_data(garbage);
}

Pruned prune(Container& container, const VersionFilter& filter, bool dry_run) {
  if (dry_run) return preview_prune(container, filter);
  make_room_for_records(container);
  Pruned pruned{mark_deleted(container, filter)};
  const DeadWork dead = find_dead(container);
  for (const PendingVersion& transfer : dead.transfers) {
    if (!container.cancel(transfer)) pruned.dead_transfers.push_back(transfer);
  }
  for (const Rendezvous& launch : dead.launches) remove_launch(container.store(), launch);
  gc_edits(container, true);
  pruned.freed_bytes = free_deleted(container);
  free_orphans(container);
  container.update_hint();
  free_old_catalogues(container);
  keep_ballast(container.store(), container.context());
  return pruned;
}

void enforce_keep(Container& container, bool check_survivor) {
  const std::uint64_t kept = parse_unsigned(container.property(keep_property)).value_or(0);
  if (kept > 0 && check_survivor)
    require_whole_survivor(container, beyond_newest_checkpoints(kept));
  if (kept > 0) mark_deleted(container, beyond_newest_checkpoints(kept));
  if (kept > 0 || container.has_replaced()) {
    free_deleted(container);
    return;
  }
  // Each record rewrites catalogue shards, and the user may never prune, so some commits free the
  // old ones. The writer's random token picks those, since a job's commits may skip any given
  // numbers.
  const Record& record = container.state();
  if (record.number > 2 * commits_between_gcs && crc32c(record.writer) % commits_between_gcs == 0)
    free_old_catalogues(container);
}

}  // namespace railyard
