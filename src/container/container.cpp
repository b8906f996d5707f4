#include "container/container.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/ballast.hpp"
#include "container/gc/edits.hpp"
#include "container/gc/plain_files.hpp"
#include "container/ops/replaced.hpp"
#include "container/ops/stored_objects.hpp"
#include "container/pool/pooled_store.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

// Leaves room in a folder's name for "~" and a count.
constexpr std::size_t max_version_name_bytes = 200;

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

void refuse_to_replace_snapshot(const VersionRecord& holder, const Store& store) {
  if (holder.transfer.kind != snapshot_kind) return;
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

}  // namespace

bool is_version_name(std::string_view name) {
  return name.size() <= max_version_name_bytes && is_printable(name) && trim(name) == name &&
         name.find_first_of("/\\") == std::string_view::npos && name != "." && name != ".." &&
         !name.starts_with(".railyard");
}

void check_version_name(std::string_view name) {
  if (!is_version_name(name)) {
    fail(ErrorKind::invalid,
         "'{}' cannot name a version; use up to {} bytes of text that could name a folder, with no "
         "slash or control character in it and no space at its ends",
         name.substr(0, max_version_name_bytes), max_version_name_bytes);
  }
}

bool Container::open_or_create(Properties properties) {
  const bool made = log_.create(std::move(properties));
  if (made) keep_ballast(store_, context_);
  return made;
}

std::string Container::property(std::string_view name) const {
  const auto found = state().properties.find(name);
  return found == state().properties.end() ? "" : found->second;
}

void Container::read_txn(const std::function<void(const Record&, Catalogue&)>& read) const {
  log_.read_txn([&](const Record& record) {
    Catalogue catalogue(store_, record);
    read(record, catalogue);
  });
}

void Container::write_txn(const std::function<void(Record& next, Catalogue&)>& change) {
  log_.append([&](Record& next) {
    Catalogue catalogue(store_, next);
    change(next, catalogue);
    if (!next.operations.empty()) catalogue.write(next, context_.runtime);
  });
}

std::optional<VersionRecord> Container::find(std::string_view name) const {
  std::optional<VersionRecord> found;
  read_txn([&](const Record& record, Catalogue& catalogue) {
    const bool newest = name.empty() || (record.newest && record.newest->transfer.name == name);
    found = newest ? record.newest : catalogue.by_name(name);
  });
  return found;
}

VersionRecord Container::require(std::string_view name) const {
  if (auto version = find(name)) return *version;
  if (name.empty()) {
    fail(ErrorKind::not_found, "{} has no version yet: no save has finished", store_.url(""));
  }
  fail(ErrorKind::not_found, "{} has no version named '{}'; railyard versions lists them",
       store_.url(""), name);
}

std::vector<VersionRecord> Container::versions() const {
  std::vector<VersionRecord> found;
  read_txn([&](const Record&, Catalogue& catalogue) { found = catalogue.versions(); });
  return found;
}

std::vector<PendingVersion> Container::cancelled() const {
  std::vector<PendingVersion> found;
  read_txn([&](const Record&, Catalogue& catalogue) {
    for (const VersionRecord& deleted : catalogue.marked_deleted()) {
      if (deleted.tree.key.empty()) found.push_back(deleted.transfer);
    }
  });
  return found;
}

bool Container::is_open(const PendingVersion& transfer) const {
  return std::ranges::count(transfers(), transfer.id, &PendingVersion::id) > 0;
}

Error Container::cancellation_of(const PendingVersion& transfer) const {
  return {
      ErrorKind::conflict,
      printable(fmt::format("the save of '{}' in {} was cancelled, or a later save of its source "
                            "took over; run it again if it is still wanted",
                            transfer.name, store_.url("")))};
}

std::string Container::class_for(std::string_view asked) const {
  return asked.empty() ? property(object_class_property) : std::string(asked);
}

bool Container::packs(bool asked) const { return asked || property(pack_property) == "1"; }

Placement Container::placement(std::string_view object_class, bool pack) const {
  const std::string name = class_for(object_class);
  return place_on(store_, name.empty() ? ObjectClass{} : ObjectClass::parse(name), packs(pack),
                  state().last_sequence);
}

Container::BeginResult Container::reserve(const BeginRequest& request) {
  const PendingVersion& wanted = request.transfer;
  const auto is_as_asked = [&](const Placement& saved) {
    const std::string name = class_for(request.object_class);
    return (saved.pack || !packs(request.pack)) &&
           (name.empty() || ObjectClass::parse(name).name == saved.object_class);
  };
  BeginResult begun;
  write_txn([&](Record& next, Catalogue& catalogue) {
    begun = {};
    const auto holder = wanted.name.empty() ? next.newest : catalogue.by_name(wanted.name);
    const bool is_repair = holder && holder->transfer.id == request.repair_of;
    if (holder && !request.force_new && !is_repair && same_work(holder->transfer, wanted) &&
        is_as_asked(holder->transfer.placement)) {
      begun = {holder->transfer, true, holder};
      return;
    }
    if (holder && !is_repair && !wanted.name.empty()) {
      refuse_to_replace_snapshot(*holder, store_);
      if (!request.replace) fail_name_taken(wanted.name);
    }
    // A repair keeps the damaged version's placement, so that the data stays as well protected.
    const Placement chosen =
        is_repair ? holder->transfer.placement : placement(request.object_class, request.pack);
    for (const PendingVersion& open : next.transfers) {
      const bool laid_out_alike = open.placement.object_class == chosen.object_class &&
                                  open.placement.pack == chosen.pack &&
                                  is_usable(open.placement, store_);
      // A transfer that began before the version with this name could never replace that version.
      const bool is_overtaken = holder && holder->transfer.sequence > open.sequence;
      const bool began_as_repair = holder && holder->transfer.sequence == open.sequence;
      if (same_work(open, wanted) && !is_overtaken && began_as_repair == is_repair &&
          laid_out_alike) {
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
    if (is_repair) {
      transfer.name = holder->transfer.name;
      transfer.sequence = holder->transfer.sequence;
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
    bool taken = wanted.sequence == 0 || catalogue.by_sequence(wanted.sequence) ||
                 (holder && overtakes(holder->transfer)) ||
                 (next.newest && overtakes(next.newest->transfer)) ||
                 std::ranges::any_of(next.transfers, overtakes);
    if (taken && wanted.kind == checkpoint_kind && next.newest &&
        next.newest->transfer.kind == checkpoint_kind &&
        next.newest->transfer.crew == wanted.crew && is_later(next.newest->transfer, wanted)) {
      return;
    }
    for (PendingVersion& open : next.transfers) {
      if (same_work(open, wanted) && is_usable(open.placement, store_)) {
        // In bypass, the transfer was reserved before its size was known, so the quota is checked
        // now.
        if (open.bytes == 0 && wanted.bytes > 0 && pool_of(store_) != nullptr) {
          PendingVersion sized = open;
          sized.bytes = wanted.bytes;
          refuse_past_quota(store_, sized, next);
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
    transfer.placement = placement();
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
         store_.url(""));
  }
  refuse_past_quota(store_, transfer, next);
  transfer.id = context_.runtime.random_id();
  // A dataset's folder is hidden, since the application's paths, which may well equal the dataset's
  // name, must stay free for links.
  const bool hidden = transfer.dataset.ranks > 0 && store_.traits().file_system &&
                      has_only_plain_files(transfer.placement) &&
                      holder_of_files(store_, transfer).traits().file_system;
  transfer.folder = hidden ? layout::data_of(transfer.id).append(layout::hidden_files)
                           : unused_folder(catalogue, transfer);
  transfer.begun_ns = context_.runtime.wall_time_ns();
  next.transfers.push_back(transfer);
  next.operations.push_back("reserve " + transfer.name);
}

std::string Container::unused_folder(Catalogue& catalogue, const PendingVersion& transfer) {
  Store& holder = holder_of_files(store_, transfer);
  // Tildes are replaced, so that no name can collide with another name's "NAME~2" folder.
  std::string stem = transfer.name;
  std::ranges::replace(stem, '~', '_');
  for (std::uint64_t count = catalogue.folders_used(stem) + 1;; ++count) {
    const std::string folder = count == 1 ? stem : fmt::format("{}~{}", stem, count);
    // The container's folder may hold the user's own files too.
    if (holder.stat(folder, false) || !is_empty_folder(holder, folder + '/')) continue;
    catalogue.set_folders_used(stem, count);
    return folder + '/';
  }
}

VersionRecord Container::commit(VersionRecord version, bool replace) {
  const PendingVersion transfer = version.transfer;
  bool by_another = false;
  version.base = transfer.id;
  if (const auto missing = find_missing_object(store_, version)) {
    // Another worker may have committed it, and a prune have removed it since.
    if (const auto committed = outcome_of(transfer)) return *committed;
    if (!is_open(transfer)) throw cancellation_of(transfer);
    throw TransferStateLost(*missing);
  }
  write_txn([&](Record& next, Catalogue& catalogue) {
    if (!remove_pending_version(next, transfer)) {
      const auto committed = catalogue.outcome_of(transfer);
      if (!committed) throw cancellation_of(transfer);
      version = *committed;
      by_another = true;
      return;
    }

    version.committed_ns = context_.runtime.wall_time_ns();
    const auto holder = catalogue.by_name(transfer.name);
    if (holder && holder->transfer.kind == snapshot_kind && transfer.dataset.ranks > 0) {
      rename_snapshot(*holder, catalogue, context_);
    } else if (holder) {
      refuse_to_replace_snapshot(*holder, store_);
      // Equal sequences mean that this transfer repairs the existing version.
      if (!replace && holder->transfer.sequence != transfer.sequence)
        fail_name_taken(transfer.name);
      if (holder->transfer.sequence > transfer.sequence) {
        fail(ErrorKind::conflict, "a save of '{}' in {} that began later has finished first",
             transfer.name, store_.url(""));
      }
      if (!rename_as_replaced(*holder, transfer, catalogue)) catalogue.mark_deleted(*holder);
      has_replaced_ = true;
    }
    catalogue.add(version);
    if (!next.newest || is_newer(version, *next.newest) ||
        (holder && holder->transfer.sequence == transfer.sequence &&
         holder->transfer.id == next.newest->transfer.id)) {
      auto_snapshot(next, catalogue, context_);
      next.newest = version;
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
  best_effort(context_, "tidy up after the commit", [&] { remove_intent_list(store_, transfer); });
  keep_ballast(store_, context_);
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
  if (!holder_of_files(store_, transfer).is_enabled() &&
      ObjectClass::parse(transfer.placement.object_class).is_plain())
    return;
  discard_work(store_, layout::work_of(transfer.id));
  remove_unfinished_files(store_, transfer);
  for (Store* target : store_.with_targets()) {
    if (target->is_enabled()) remove_tree(*target, layout::data_of(transfer.id));
  }
}

Store& holder_of_files(Store& store, const PendingVersion& transfer) {
  const std::uint32_t number = transfer.placement.targets.front();
  return number == 0 ? store : target_of(store.with_targets(), number);
}

bool is_later(const PendingVersion& transfer, const PendingVersion& other) {
  if (transfer.dataset.ranks > 0 && other.dataset.ranks > 0 && transfer.crew == other.crew) {
    return transfer.dataset.number > other.dataset.number;
  }
  return other.sequence > 0 && transfer.sequence > other.sequence;
}

bool is_newer(const VersionRecord& version, const VersionRecord& other) {
  // A snapshot, or an automatic snapshot of edits, shows a state that is older than its sequence.
  const auto rank = [](const VersionRecord& any) {
    const std::string& kind = any.transfer.kind;
    return std::pair(kind != snapshot_kind && (kind != edit_kind || is_edited_head(any)),
                     any.transfer.sequence);
  };
  return rank(version) > rank(other);
}

void Container::fail_name_taken(std::string_view name) const {
  fail(ErrorKind::conflict, "{} has a version named '{}' already; use another name, or --replace",
       store_.url(""), name);
}

}  // namespace railyard
