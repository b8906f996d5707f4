// To destroy:
//
//   1. Commit the end of every version and transfer. From this record on, no save can begin.
//   2. Give workers time to notice, and free the data as a prune does.
//   3. Commit a record that refers to nothing, so that the rest may go in any order.
//   4. Remove the container's own files, and that record last.
//
// While a target is disabled, step 3 makes the log a tombstone instead, and step 4 has to wait.

#include "container/gc/destroy.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "cluster/crew.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/tombstone.hpp"
#include "container/ops/save.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

constexpr std::string_view tombstone_folder = "vacancies/";

bool holds_files(Store& store, std::string_view folder) {
  bool found = false;
  store.list_unsorted(folder, Listing::tree, [&](const ObjectInfo& info) {
    found = info.type != FileType::folder;
    return !found;
  });
  return found;
}

Pruned mark_all_deleted(Container& container) {
  Pruned ended;
  container.write_txn([&](Record& next, Catalogue& catalogue) {
    ended = {catalogue.versions(), std::exchange(next.transfers, {})};
    for (const VersionRecord& version : ended.versions) catalogue.mark_deleted(version);
    for (const PendingVersion& transfer : ended.dead_transfers) catalogue.mark_deleted({transfer});
    next.newest.reset();
    next.properties.erase(tombstone_property);
    next.properties[std::string(destroyed_property)] = "1";
    next.operations.emplace_back("destroy");
  });
  return ended;
}

void stop_workers(Container& container, const std::vector<PendingVersion>& transfers) {
  const Context& context = container.context();
  for (const PendingVersion& transfer : transfers) {
    if (const auto launch = crew_of(container.store(), transfer)) {
      abort_launch(container.store(), *launch, container.cancellation_of(transfer), context);
    }
  }
  if (!transfers.empty()) context.runtime.sleep(heartbeat_timeout, context.stop);
}

void remove_home(Store& store, std::string_view last_record) {
  remove_tree(store, layout::anchors);
  discard_work(store, std::string(layout::work));
  remove_tree(store, layout::data);
  if (store.file_system_calls() != nullptr) remove_tree(store, layout::ballast);
  store.remove({std::string(layout::hint)});
  if (store.traits().file_system) {
    std::vector<std::string> temp_files;
    store.list(layout::home, Listing::folder, [&](const ObjectInfo& info) {
      if (name_in_parent(info.key).starts_with(".new-")) temp_files.push_back(info.key);
      return true;
    });
    store.remove(temp_files);
  }
  std::vector<std::string> older;
  for (const std::string& folder : folders_in(store, layout::log)) {
    if (last_record.starts_with(folder)) continue;
    older.push_back(folder + "record");
    older.push_back(folder);
  }
  store.remove(older);
  remove_tree(store, layout::log);
  remove_if_empty(store, std::string(layout::home));
}

void remove_homes(Store& store, std::string_view last_record) {
  const Stores targets = store.with_targets();
  std::for_each(targets.rbegin(), targets.rend(), [&](Store* target) {
    if (!target->is_enabled()) return;
    remove_home(*target, last_record);
    remove_root_if_empty(*target);
  });
}

bool is_all_freed(const Container& container) {
  bool freed = false;
  container.read_txn(
      [&](const Record&, Catalogue& catalogue) { freed = catalogue.marked_deleted().empty(); });
  return freed && std::ranges::all_of(container.store().with_targets(), &Store::is_enabled);
}

void leave_tombstone(Container& container) {
  prune(
      container, [](std::vector<VersionRecord>& versions, const Record&) { versions.clear(); },
      false);
  container.write_txn([](Record& next, Catalogue&) {
    // Another run may have finished first, and a new container may have the label by now.
    if (!next.properties.contains(destroyed_property)) return;
    next.properties[tombstone_property] = "1";
    next.operations.emplace_back("vacate");
  });
}

// Removes the log if it is being destroyed or, with `if_tombstone`, if it is a tombstone. Returns
// whether it was removed.
bool remove_log(Container& container, bool if_tombstone) {
  bool ended = false;
  container.write_txn([&](Record& next, Catalogue&) {
    ended = if_tombstone ? is_tombstone(next) : next.properties.contains(destroyed_property);
    if (!ended) return;
    next.properties.erase(tombstone_property);
    next.catalogue = {};
    next.operations.emplace_back("forget");
  });
  if (ended) remove_homes(container.store(), layout::record(container.state().number));
  return ended;
}

bool has_log(Store& store) { return highest_record_number(store).has_value(); }

// Returns true if the tombstone is gone: removed now or earlier, or continued by a new container.
bool clear_tombstone(Container& container) {
  if (!has_log(container.store()) || container.open()) return true;
  free_deleted(container);
  return is_all_freed(container) && remove_log(container, true);
}

}  // namespace

void remove_root_if_empty(Store& store) {
  try {
    if (store.traits().file_system) remove_if_empty(store, "");
  } catch (const Error& error) {
    // The root may be a mount point, or lie in a folder that the user may not change.
    if (error.kind() == ErrorKind::cancelled) throw;
  }
}

std::optional<Pruned> destroy(Container& container, bool dry_run, AbsentData absent) {
  Store& store = container.store();
  // An earlier run may have been killed after the last record had gone, but not its folder.
  const std::string home(layout::home);
  // Listing the home folder also makes a pooled store throw if its log was lost, not removed.
  if ((!is_empty_folder(store, home) || store.stat(home, false)) && !holds_files(store, home)) {
    if (!dry_run) remove_homes(store, "");
    return Pruned{};
  }
  // open() returns false for a tombstone, but has read its log all the same.
  if (const bool logged = has_log(store); !container.open() && !logged) return std::nullopt;
  for (Store* target : store.with_targets()) {
    if (target->is_enabled()) continue;
    container.context().notify(
        fmt::format("whatever {} holds stays there, as its target is away{}", target->url(""),
                    absent == AbsentData::awaited
                        ? "; once that is back, any prune or repair in the pool frees it"
                        : ""));
  }
  if (dry_run) {
    return Pruned{container.versions(), container.transfers(),
                  freed_without(container, container.versions())};
  }

  make_room_for_records(container);
  Pruned ended = mark_all_deleted(container);
  stop_workers(container, ended.dead_transfers);
  ended.freed_bytes = free_deleted(container);
  if (absent == AbsentData::awaited && !is_all_freed(container)) {
    leave_tombstone(container);
  } else {
    remove_log(container, false);
  }
  return ended;
}

void register_tombstone(EngineHandle& engine, const Pool& pool, const Container& destroyed,
                        std::string_view label) {
  if (!has_log(destroyed.store())) return;
  put_durably(*open_pool_home(engine, pool), {{std::string(tombstone_folder).append(label), "\n"}});
}

void clear_tombstones(EngineHandle& engine, const Pool& pool) {
  const auto home = open_pool_home(engine, pool);
  home->list(tombstone_folder, Listing::folder, [&](const ObjectInfo& entry) {
    const Location location = pool.location.child(name_in_parent(entry.key));
    best_effort(engine.context(), "finish destroying " + location.text(), [&] {
      const auto store = open_container_store(engine, location);
      Container container(*store, engine.context());
      if (clear_tombstone(container)) home->remove({entry.key});
    });
    return true;
  });
}

}  // namespace railyard
