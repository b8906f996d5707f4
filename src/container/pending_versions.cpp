// The calls of Container that take a transfer from its reservation to its commit, or cancel it.

#include <algorithm>

#include "base/error.hpp"
#include "cluster/rendezvous.hpp"
#include "container/container.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/ballast.hpp"
#include "container/gc/plain_files.hpp"
#include "container/live_tree.hpp"
#include "container/ops/links.hpp"
#include "container/ops/replaced.hpp"
#include "container/ops/replica_order.hpp"
#include "container/ops/stored_objects.hpp"
#include "container/pool/pooled_store.hpp"
#include "container/pool/targets.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

// Whether a job flushes it. A replica of a dataset is an ordinary save.
bool is_of_job(const PendingVersion& transfer) {
  return transfer.dataset.ranks > 0 && !transfer.original;
}

// Whether it is a replica that mends a version to which the application's paths are links.
bool takes_over_links(const PendingVersion& transfer, Catalogue& catalogue) {
  if (!transfer.original || transfer.kind == snapshot_kind) return false;
  const auto mended = catalogue.by_sequence(transfer.sequence);
  return mended && has_links(*mended);
}

bool same_work(const PendingVersion& left, const PendingVersion& right) {
  return left.origin == right.origin && left.plan == right.plan;
}

bool remove_pending_version(Record& record, const PendingVersion& transfer) {
  return std::erase_if(record.transfers,
                       [&](const PendingVersion& open) { return open.id == transfer.id; }) > 0;
}

void cancel_in(Record& next, Catalogue& catalogue, const PendingVersion& transfer) {
  catalogue.mark_deleted({transfer});
  next.operations.push_back("cancel " + transfer.name);
}

void refuse_to_replace_snapshot(const VersionRecord& holder, const PendingVersion& successor,
                                const Store& store) {
  if (holder.transfer.kind != snapshot_kind || successor.kind == snapshot_kind) return;
  fail(ErrorKind::conflict,
       "{} has a snapshot named '{}' already; use another name, or remove it with prune --name",
       store.url(""), holder.transfer.name);
}

// A job cannot choose another name for its dataset, so a snapshot that has the name is renamed.
void rename_snapshot(VersionRecord snapshot, Catalogue& catalogue, const Context& context) {
  const PendingVersion& transfer = snapshot.transfer;
  const std::string wanted = transfer.name;
  std::string name = fmt::format("snapshot-{}", transfer.sequence);
  while (catalogue.by_name(name)) name += '+';
  catalogue.rename(snapshot, name);
  context.notify(fmt::format("the snapshot '{}' is now '{}', since a job has written that name",
                             wanted, transfer.name));
}

// The version whose blocks an incremental transfer may share: the last of its kind that was saved.
std::optional<VersionRecord> parent_for(const PendingVersion& transfer, const Record& next,
                                        Catalogue& catalogue) {
  const auto is_like_it = [&](const VersionRecord& version) {
    return version.owns_data() && version.transfer.bytes > 0 &&
           (version.transfer.kind == output_kind) == (transfer.kind == output_kind);
  };
  std::optional<VersionRecord> parent = catalogue.newest_version();
  if (!parent || !is_like_it(*parent)) {
    // After a rollback, the job goes on from the version that wrote the newest tree.
    const std::string base = std::exchange(parent, {}).value_or(VersionRecord{}).base;
    for (VersionRecord& version : catalogue.versions()) {
      if (is_like_it(version) && !(parent && parent->base == base)) parent = std::move(version);
    }
  }
  const bool may_lend = parent && parent->transfer.sequence > next.unshareable_through &&
                        parent->transfer.placement.object_class == transfer.placement.object_class;
  return may_lend ? parent : std::nullopt;
}

}  // namespace

Container::LayoutRequest Container::with_defaults(const LayoutRequest& request) const {
  return {request.object_class.empty() ? property(object_class_property) : request.object_class,
          request.pack || property(pack_property) == "1",
          request.incremental || property(incremental_property) == "1"};
}

Placement Container::placement(const LayoutRequest& request) const {
  const auto [name, pack, incremental] = with_defaults(request);
  Placement chosen = place_on(store(), name.empty() ? ObjectClass{} : ObjectClass::parse(name),
                              pack, state().last_sequence);
  chosen.incremental = incremental;
  return chosen;
}

Container::BeginResult Container::reserve(const BeginRequest& request) {
  const PendingVersion& wanted = request.transfer;
  const auto is_as_asked = [&](const Placement& saved) {
    const auto [name, pack, incremental] = with_defaults(request.layout);
    return (saved.pack || !pack) && (saved.incremental || !incremental) &&
           (name.empty() || ObjectClass::parse(name).name == saved.object_class);
  };
  BeginResult begun;
  write_txn([&](Record& next, Catalogue& catalogue) {
    begun = {};
    const auto holder =
        wanted.name.empty() ? catalogue.newest_version() : catalogue.by_name(wanted.name);
    const bool is_repair = holder && holder->transfer.id == request.repair_of;
    if (holder && !request.force_new && !is_repair && same_work(holder->transfer, wanted) &&
        is_as_asked(holder->transfer.placement) &&
        holder->transfer.attributes == wanted.attributes) {
      begun = {holder->transfer, true, holder};
      return;
    }
    if (holder && !is_repair && !wanted.name.empty()) {
      refuse_to_replace_snapshot(*holder, wanted, store());
      if (!request.replace) fail_name_taken(wanted.name);
    }
    const bool takes_place = is_repair || (holder && have_one_original(holder->transfer, wanted));
    // A repair keeps the damaged version's placement, so that the data stays as well protected.
    const Placement chosen = is_repair ? holder->transfer.placement : placement(request.layout);
    for (const PendingVersion& open : next.transfers) {
      const bool laid_out_alike =
          open.placement.object_class == chosen.object_class &&
          open.placement.pack == chosen.pack && open.placement.incremental == chosen.incremental &&
          open.attributes == wanted.attributes && is_usable(open.placement, store());
      // A transfer that began before the version with this name could never replace that version.
      const bool is_overtaken = holder && holder->transfer.sequence > open.sequence;
      const bool took_place = holder && holder->transfer.sequence == open.sequence;
      if (same_work(open, wanted) && !is_overtaken && took_place == takes_place && laid_out_alike) {
        begun = {open, true};
        return;
      }
      // On another node, the same path may be another folder.
      if (open.origin == wanted.origin &&
          (open.node == wanted.node || open.node.empty() || wanted.node.empty()))
        begun.superseded.push_back(open);
    }
    for (const PendingVersion& stale : begun.superseded) {
      remove_pending_version(next, stale);
      cancel_in(next, catalogue, stale);
    }

    PendingVersion& transfer = begun.transfer = wanted;
    transfer.placement = chosen;
    if (takes_place) {
      transfer.name = holder->transfer.name;
      transfer.sequence = holder->transfer.sequence;
      return add_pending_version(transfer, next, catalogue);
    }
    if (wanted.original) {
      const auto sequence = sequence_for_replica(wanted, next, catalogue);
      if (!sequence) {
        fail(ErrorKind::conflict,
             "the place of '{}' in the history of {} is taken, and none is free before the later "
             "versions; remove the version or the transfer that has it, or copy to another "
             "container",
             wanted.name, store().url(""));
      }
      transfer.sequence = *sequence;
      return add_pending_version(transfer, next, catalogue);
    }
    do {
      transfer.sequence = ++next.last_sequence;
      if (wanted.name.empty()) transfer.name = fmt::format("save-{}", transfer.sequence);
    } while (wanted.name.empty() && catalogue.by_name(transfer.name));
    add_pending_version(transfer, next, catalogue);
  });
  // A resumed transfer's record may not be durable yet: its writer may have died before the sync.
  if (begun.resumed) log_.sync_head();
  return begun;
}

std::uint64_t Container::allocate_sequence(std::string_view name, std::uint64_t after_sequence) {
  write_txn([&](Record& next, Catalogue&) {
    next.last_sequence = std::max(next.last_sequence, after_sequence) + 1;
    next.operations.push_back(fmt::format("begin {}", name));
  });
  return state().last_sequence;
}

std::optional<Container::BeginResult> Container::reserve_dataset(const PendingVersion& wanted) {
  std::optional<BeginResult> begun;
  write_txn([&](Record& next, Catalogue& catalogue) {
    begun.reset();
    if (catalogue.has_dataset(wanted.origin)) return;
    const auto holder = catalogue.by_name(wanted.name);
    if (holder && supersedes(holder->transfer, wanted)) return;
    const bool has_lost_name = holder && is_later(holder->transfer, wanted);
    // A dataset that began while the store was unavailable has a guessed sequence, or none. If that
    // is taken or out of order, the dataset gets a new one, and so must later datasets of its run.
    const auto overtakes = [&](const PendingVersion& other) {
      return other.sequence > wanted.sequence && is_later(wanted, other);
    };
    const auto newest = catalogue.newest_version();
    bool taken = wanted.sequence == 0 || catalogue.by_sequence(wanted.sequence) ||
                 (holder && overtakes(holder->transfer)) ||
                 (newest && overtakes(newest->transfer)) ||
                 std::ranges::any_of(next.transfers, overtakes);
    if (taken && wanted.kind == checkpoint_kind && newest &&
        newest->transfer.kind == checkpoint_kind && newest->transfer.crew == wanted.crew &&
        is_later(newest->transfer, wanted)) {
      return;
    }
    for (PendingVersion& open : next.transfers) {
      if (same_work(open, wanted) && is_usable(open.placement, store())) {
        // In bypass, the transfer was reserved before its size was known, so the quota is checked
        // now.
        if (open.bytes == 0 && wanted.bytes > 0 && pool_of(store()) != nullptr) {
          PendingVersion sized = open;
          sized.bytes = wanted.bytes;
          refuse_past_quota(store(), sized, next);
          open = sized;
          next.operations.push_back("reserve " + open.name);
        }
        if (has_lost_name && !is_replaced(open)) {
          open.name = replaced_name(open);
          next.operations.push_back("reserve " + open.name);
        }
        begun = {open, true};
        return;
      }
      taken = taken || (open.sequence == wanted.sequence && open.origin != wanted.origin);
    }
    PendingVersion& transfer = begun.emplace(BeginResult{wanted}).transfer;
    transfer.placement = placement({.incremental = wanted.placement.incremental});
    if (taken) transfer.sequence = next.last_sequence + 1;
    if (has_lost_name) transfer.name = replaced_name(transfer);
    next.last_sequence = std::max(next.last_sequence, transfer.sequence);
    add_pending_version(transfer, next, catalogue);
  });
  if (!begun || begun->resumed) log_.sync_head();
  return begun;
}

void Container::add_pending_version(PendingVersion& transfer, Record& next, Catalogue& catalogue) {
  if (next.properties.contains(destroyed_property)) {
    fail(ErrorKind::conflict, "{} is being destroyed; railyard cont destroy finishes that",
         store().url(""));
  }
  refuse_past_quota(store(), transfer, next);
  transfer.id = context().runtime.random_id();
  auto parent =
      transfer.placement.incremental ? parent_for(transfer, next, catalogue) : std::nullopt;
  if (parent && is_usable(parent->transfer.placement, store())) {
    // A class that uses only some targets stays on those that have the blocks to share.
    if (ObjectClass::parse(transfer.placement.object_class).stripes > 0)
      transfer.placement.targets = parent->transfer.placement.targets;
    transfer.parent = Parent{parent->transfer.id, parent->transfer.sequence, parent->tree,
                             parent->transfer.dataset.name, parent->mostly_dead};
  }
  // A dataset's folder is hidden, since the application's paths, which may well equal the dataset's
  // name, must stay free for links.
  const bool hidden = (is_of_job(transfer) || takes_over_links(transfer, catalogue)) &&
                      store().traits().file_system && has_only_plain_files(transfer.placement) &&
                      holder_of_files(store(), transfer).traits().file_system;
  transfer.folder = hidden ? layout::data_of(transfer.id).append(layout::hidden_files)
                           : unused_folder(catalogue, transfer);
  transfer.begun_ns = context().runtime.wall_time_ns();
  next.transfers.push_back(transfer);
  next.operations.push_back("reserve " + transfer.name);
}

std::string Container::unused_folder(Catalogue& catalogue, const PendingVersion& transfer) {
  Store& holder = holder_of_files(store(), transfer);
  // Tildes are replaced, so that no name can collide with another name's "NAME~2" folder.
  std::string stem = transfer.name;
  std::ranges::replace(stem, '~', '_');
  for (std::uint64_t count = catalogue.folders_used(stem) + 1;; ++count) {
    const std::string folder = count == 1 ? stem : fmt::format("{}~{}", stem, count);
    // The container's folder may hold the user's own files too.
    bool is_taken = false;
    bool is_empty = true;
    run_together(
        holder,
        {[&] { is_taken = holder.stat(folder, false).has_value(); },
         [&] { is_empty = holder.traits().file_system || is_empty_folder(holder, folder + '/'); }});
    if (is_taken || !is_empty) continue;
    catalogue.set_folders_used(stem, count);
    return folder + '/';
  }
}

void Container::require_objects(VersionRecord& version) {
  std::optional<std::string> missing;
  try {
    if (version.transfer.placement.incremental) find_shares(store(), version);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    missing = location_of(store(), version.tree);
  }
  if (!missing) missing = find_missing_object(store(), version);
  if (missing) throw TransferStateLost(*missing);
}

VersionRecord Container::commit(VersionRecord version, bool replace) {
  const PendingVersion transfer = version.transfer;
  bool by_another = false;
  version.base = transfer.id;
  try {
    require_objects(version);
  } catch (const TransferStateLost&) {
    // Another worker may have committed it, and a prune have removed it since.
    if (const auto committed = outcome_of(transfer)) return *committed;
    if (!is_open(transfer)) throw cancellation_of(transfer);
    // Otherwise the next attempt might share the same missing object.
    if (!version.shares.empty()) forbid_sharing();
    throw;
  }
  version.transfer.parent.reset();
  write_txn([&](Record& next, Catalogue& catalogue) {
    if (!remove_pending_version(next, transfer)) {
      const auto committed = catalogue.outcome_of(transfer);
      if (!committed) throw cancellation_of(transfer);
      version = *committed;
      by_another = true;
      return;
    }

    if (!version.shares.empty() && transfer.parent.value().sequence <= next.unshareable_through)
      throw TransferStateLost(store().url(layout::data_of(transfer.parent->id)));
    version.committed_ns = context().runtime.wall_time_ns();
    const auto holder = catalogue.by_name(transfer.name);
    if (holder && holder->transfer.kind == snapshot_kind && is_of_job(transfer)) {
      rename_snapshot(*holder, catalogue, context());
    } else if (holder) {
      refuse_to_replace_snapshot(*holder, transfer, store());
      // Equal sequences mean that this transfer repairs the existing version.
      if (!replace && holder->transfer.sequence != transfer.sequence)
        fail_name_taken(transfer.name);
      if (holder->transfer.sequence > transfer.sequence) {
        fail(ErrorKind::conflict, "a save of '{}' in {} that began later has finished first",
             transfer.name, store().url(""));
      }
      if (!rename_as_replaced(*holder, transfer, catalogue)) catalogue.mark_deleted(*holder);
      has_replaced_ = true;
    }
    catalogue.add(version);
    if (transfer.kind != edit_kind && (!next.newest || is_newer(version, *next.newest))) {
      // A replica may have the sequence, and so the files' ids, of a version that was here before.
      set_newest(*this, next, catalogue, version,
                 transfer.original ? Succession::rollback : Succession::save);
    } else if (holder && next.newest &&
               holder->transfer.sequence == next.newest->transfer.sequence) {
      set_newest(*this, next, catalogue, version, Succession::fallback);
    }
    next.operations.push_back("commit " + transfer.name);
    // If the dataset moved to other nodes, the old nodes may have an unfinished transfer of it too.
    for (const PendingVersion& twin : std::vector(next.transfers)) {
      if (transfer.dataset.ranks == 0 || twin.origin != transfer.origin) continue;
      remove_pending_version(next, twin);
      cancel_in(next, catalogue, twin);
    }
  });
  if (by_another) log_.sync_head();
  best_effort(context(), "tidy up after the commit",
              [&] { remove_intent_list(store(), transfer); });
  keep_ballast(store(), context());
  return version;
}

std::optional<VersionRecord> Container::cancel(const PendingVersion& transfer) {
  bool was_open = false;
  write_txn([&](Record& next, Catalogue& catalogue) {
    was_open = remove_pending_version(next, transfer);
    if (was_open) cancel_in(next, catalogue, transfer);
  });
  if (was_open) return std::nullopt;
  log_.sync_head();
  std::optional<VersionRecord> version;
  read_txn([&](const Record&, Catalogue& catalogue) { version = catalogue.outcome_of(transfer); });
  return version;
}

std::optional<VersionRecord> Container::outcome_of(const PendingVersion& transfer) {
  log_.refresh();
  if (is_open(transfer)) return std::nullopt;
  std::optional<VersionRecord> version;
  read_txn([&](const Record&, Catalogue& catalogue) { version = catalogue.outcome_of(transfer); });
  if (version) log_.sync_head();
  return version;
}

void Container::discard(const PendingVersion& transfer) {
  // While the target is disabled, keep the bookkeeping that identifies the files and uploads on it.
  if (!holder_of_files(store(), transfer).is_enabled() && has_plain_files(transfer.placement))
    return;
  discard_work(store(), layout::work_of(transfer.id));
  remove_unfinished_files(store(), transfer);
  for_each_enabled_target(store(), [&](Store& target, std::uint32_t) {
    remove_tree(target, layout::data_of(transfer.id));
  });
}

}  // namespace railyard
