#include "container/container.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/catalogue.hpp"
#include "container/layout.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

// Leaves room in a folder's name for "~" and a count.
constexpr std::size_t longest_version_name_bytes = 200;

bool same_work(const Reservation& left, const Reservation& right) {
  return left.origin == right.origin && left.plan == right.plan;
}

bool take_out(Record& record, const Reservation& transfer) {
  return std::erase_if(record.transfers,
                       [&](const Reservation& open) { return open.id == transfer.id; }) > 0;
}

void cancel_in(Record& next, Catalogue& catalogue, const Reservation& transfer) {
  catalogue.retire({transfer});
  next.operations.push_back("cancel " + transfer.name);
}

}  // namespace

void check_version_name(std::string_view name) {
  if (name.size() > longest_version_name_bytes || !is_printable(name) || trim(name) != name ||
      name.find_first_of("/\\") != std::string_view::npos || name == "." || name == ".." ||
      name.starts_with(".railyard")) {
    fail(ErrorKind::invalid,
         "'{}' cannot name a version; use up to {} bytes of text that could name a folder, with no "
         "slash or control character in it and no space at its ends",
         name.substr(0, longest_version_name_bytes), longest_version_name_bytes);
  }
}

std::optional<VersionRecord> Container::find(std::string_view name) const {
  const Record& record = log_.newest();
  if (name.empty() || (record.newest && record.newest->transfer.name == name)) return record.newest;
  return Catalogue(store_, record).by_name(name);
}

std::vector<VersionRecord> Container::versions() const {
  return Catalogue(store_, log_.newest()).versions();
}

std::vector<Reservation> Container::cancelled() const {
  std::vector<Reservation> found;
  for (const VersionRecord& retired : Catalogue(store_, log_.newest()).all_retired()) {
    if (retired.tree.key.empty()) found.push_back(retired.transfer);
  }
  return found;
}

bool Container::is_open(const Reservation& transfer) const {
  return std::ranges::count(transfers(), transfer.id, &Reservation::id) > 0;
}

Error Container::cancellation_of(const Reservation& transfer) const {
  return {
      ErrorKind::conflict,
      printable(fmt::format("the save of '{}' in {} was cancelled, or a later save of its source "
                            "took over; run it again if it is still wanted",
                            transfer.name, store_.locate("")))};
}

Container::Grant Container::reserve(const Intent& intent) {
  const Reservation& wanted = intent.transfer;
  Grant grant;
  log_.append([&](Record& next) {
    grant = {};
    Catalogue catalogue(store_, next);
    const auto holder = wanted.name.empty() ? next.newest : catalogue.by_name(wanted.name);
    if (holder && !intent.anew && same_work(holder->transfer, wanted)) {
      grant = {holder->transfer, true, holder};
      return;
    }
    if (holder && !intent.replace && !wanted.name.empty()) fail_taken(wanted.name);
    for (const Reservation& open : next.transfers) {
      // One that began before the name's holder could never replace it.
      const bool outrun = holder && holder->transfer.sequence > open.sequence;
      if (same_work(open, wanted) && !outrun) {
        grant = {open, true};
        return;
      }
      // On another node, the same path may be another folder.
      if (open.origin == wanted.origin &&
          (open.node == wanted.node || open.node.empty() || wanted.node.empty()))
        grant.superseded.push_back(open);
    }
    for (const Reservation& stale : grant.superseded) {
      take_out(next, stale);
      cancel_in(next, catalogue, stale);
    }

    Reservation& transfer = grant.transfer = wanted;
    do {
      transfer.sequence = ++next.last_sequence;
      if (wanted.name.empty()) transfer.name = fmt::format("save-{}", transfer.sequence);
    } while (wanted.name.empty() && catalogue.by_name(transfer.name));
    transfer.id = context_.runtime.random_id();
    transfer.folder = unused_folder(catalogue, transfer.name);
    transfer.begun_ns = context_.runtime.wall_time_ns();
    next.transfers.push_back(transfer);
    next.operations.push_back("reserve " + transfer.name);
    catalogue.write(next, context_.runtime);
  });
  // Nothing may rest on a record that a power cut could still take back.
  if (grant.resumed) log_.confirm();
  return grant;
}

std::string Container::unused_folder(Catalogue& catalogue, const std::string& name) {
  // Without a tilde of its own, no name can be mistaken for another's second folder.
  std::string stem = name;
  std::ranges::replace(stem, '~', '_');
  for (std::uint64_t count = catalogue.folders_used(stem) + 1;; ++count) {
    const std::string folder = count == 1 ? stem : fmt::format("{}~{}", stem, count);
    // The container's folder may hold the user's own files too.
    if (store_.stat(folder, false) || !is_empty_folder(store_, folder + '/')) continue;
    catalogue.set_folders_used(stem, count);
    return folder + '/';
  }
}

VersionRecord Container::commit(VersionRecord version, bool replace) {
  const Reservation transfer = version.transfer;
  bool by_another = false;
  log_.append([&](Record& next) {
    if (!take_out(next, transfer)) {
      const auto committed = committed_in(next, transfer);
      if (!committed) throw cancellation_of(transfer);
      version = *committed;
      by_another = true;
      return;
    }

    Catalogue catalogue(store_, next);
    version.committed_ns = context_.runtime.wall_time_ns();
    if (const auto holder = catalogue.by_name(transfer.name)) {
      if (!replace) fail_taken(transfer.name);
      if (holder->transfer.sequence > transfer.sequence) {
        fail(ErrorKind::conflict, "a save of '{}' in {} that began later has finished first",
             transfer.name, store_.locate(""));
      }
      catalogue.retire(*holder);
    }
    catalogue.add(version);
    if (!next.newest || next.newest->transfer.sequence < transfer.sequence) next.newest = version;
    next.operations.push_back("commit " + transfer.name);
    catalogue.write(next, context_.runtime);
  });
  if (by_another) log_.confirm();
  return version;
}

std::optional<VersionRecord> Container::cancel(const Reservation& transfer) {
  bool was_open = false;
  log_.append([&](Record& next) {
    was_open = take_out(next, transfer);
    if (!was_open) return;
    Catalogue catalogue(store_, next);
    cancel_in(next, catalogue, transfer);
    catalogue.write(next, context_.runtime);
  });
  if (was_open) return std::nullopt;
  log_.confirm();
  return committed_in(log_.newest(), transfer);
}

std::optional<VersionRecord> Container::outcome_of(const Reservation& transfer) {
  log_.refresh();
  auto version = committed_in(log_.newest(), transfer);
  if (version) log_.confirm();
  return version;
}

std::optional<VersionRecord> Container::committed_in(const Record& record,
                                                     const Reservation& transfer) {
  Catalogue catalogue(store_, record);
  auto version = catalogue.by_sequence(transfer.sequence);
  if (!version) version = catalogue.retired(transfer.sequence);
  return version && !version->tree.key.empty() ? version : std::nullopt;
}

void Container::discard(const Reservation& transfer) {
  discard_work(store_, layout::work_of(transfer.id));
  remove_tree(store_, layout::data_of(transfer.id));
  remove_tree(store_, transfer.folder);
}

void Container::fail_taken(std::string_view name) const {
  fail(ErrorKind::conflict, "{} has a version named '{}' already; use another name, or --replace",
       store_.locate(""), name);
}

}  // namespace railyard
