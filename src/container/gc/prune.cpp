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
#include "container/format/layout.hpp"
#include "container/gc/ballast.hpp"
#include "container/gc/trim.hpp"
#include "container/ops/stored_objects.hpp"
#include "container/ops/verify.hpp"

namespace railyard {
namespace {

constexpr Duration abandoned_after = std::chrono::hours(24);
constexpr Duration suspect_watch_time = 5s;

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
  const std::optional<VersionRecord> newest = container.newest_version();
  for (const PendingVersion& transfer : container.transfers()) {
    Suspect suspect{transfer, {layout::work_of(transfer.id), layout::crew_home(transfer.crew)}};
    owned_folders.insert(suspect.folders.back());
    suspect.before = activity_in(store, suspect.folders);
    const Duration idle(context.runtime.wall_time_ns() -
                        std::max(suspect.before.latest_ns, transfer.begun_ns));
    const bool is_overtaken = transfer.kind == checkpoint_kind && !transfer.original && newest &&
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

// The ranks of a live job write a heartbeat there every hour.
void remove_dead_groups(const Container& container) {
  Store& store = container.store();
  const std::int64_t now_ns = container.context().runtime.wall_time_ns();
  for (const std::string& folder : folders_in(store, layout::groups)) {
    // An empty folder shows no time, and may have been made just now.
    const std::int64_t latest_ns = activity_in(store, {folder}).latest_ns;
    if (latest_ns != 0 && Duration(now_ns - latest_ns) > abandoned_after)
      remove_tree(store, folder);
  }
}

Pruned preview_prune(Container& container, const VersionFilter& filter) {
  Pruned pruned{container.versions()};
  filter(pruned.versions, container.state());
  pruned.freed_bytes = freed_without(container, pruned.versions);
  pruned.dead_transfers = find_dead(container).transfers;
  return pruned;
}

// Whether the last version is the first of its collection interval, by the clock.
bool begins_interval(const Container& container) {
  const std::vector<VersionRecord> versions = container.versions();
  const auto interval_of = [](const VersionRecord& version) {
    return Duration(version.committed_ns) / collection_interval;
  };
  return versions.size() < 2 ||
         interval_of(versions.back()) != interval_of(versions[versions.size() - 2]);
}

// Reads data only if there is reason to doubt it.
std::optional<std::string> find_fault(const Container& container, const VersionRecord& version) {
  Store& store = container.store();
  if (const auto missing = find_missing_object(store, version)) return "lacks " + *missing;
  if (!container.is_suspect(version)) return std::nullopt;
  for (const Damage& damage : damage_in(store, version, container.context(), false)) {
    if (!damage.repairable) return "is damaged in " + damage.path;
  }
  return std::nullopt;
}

}  // namespace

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
    if (const auto fault = find_fault(container, version)) {
      if (finding.empty()) finding = fmt::format("'{}' {}", transfer.name, *fault);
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
  if (release_ballast(container.store())) return;
  best_effort(container.context(), "trim the log", [&] {
    trim_log(container);
    // The next record writes the hint again.
    container.store().remove({std::string(layout::hint)});
  });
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
  pruned.freed_bytes = collect(container, Grace::none);
  run_together(container.store(),
               {[&] { free_orphans(container); }, [&] { remove_dead_groups(container); }});
  trim_log(container);
  keep_ballast(container.store(), container.context());
  return pruned;
}

void enforce_keep(Container& container, bool check_survivor) {
  const std::uint64_t kept = parse_unsigned(container.property(keep_property)).value_or(0);
  if (kept > 0 && check_survivor)
    require_whole_survivor(container, beyond_newest_checkpoints(kept));
  // Where no edit was ever committed, a dead writer is unlikely, so most saves skip the listing.
  const bool looks =
      container.state().edits.last_full.time_ns != 0 || (kept > 0 && begins_interval(container));
  if (kept > 0) mark_deleted(container, beyond_newest_checkpoints(kept));
  if (looks) look_for_dead_writers(container);
  if (is_time_to_collect(container)) {
    collect(container, Grace::one_period);
  } else if (kept > 0 || container.has_replaced()) {
    free_deleted(container);
  }
}

}  // namespace railyard
