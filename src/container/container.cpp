#include "container/container.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/catalogue.hpp"
#include "container/gc/ballast.hpp"
#include "container/gc/trim.hpp"
#include "data/segment.hpp"

namespace railyard {
namespace {

// Leaves room in a folder's name for "~" and a count.
constexpr std::size_t max_version_name_bytes = 200;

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
  if (made) keep_ballast(store(), context());
  return made;
}

std::string Container::property(std::string_view name) const {
  const auto found = state().properties.find(name);
  return found == state().properties.end() ? "" : found->second;
}

void Container::read_txn(const std::function<void(const Record&, Catalogue&)>& read) const {
  log_.read_txn([&](const Record& record) {
    Catalogue catalogue(store(), record, &shards());
    read(record, catalogue);
  });
}

void Container::write_txn(const std::function<void(Record& next, Catalogue&)>& change) {
  const bool has_appended = log_.append([&](Record& next) {
    Catalogue catalogue(store(), next, &shards());
    change(next, catalogue);
    if (!next.operations.empty()) catalogue.write(next, context().runtime);
  });
  // Whoever announces an anchor trims, so that the log stays small whatever is written to it.
  if (has_appended && state().next_anchor.number == log_.last_attempt().number &&
      state().number > state().permanent_through) {
    Container copy = *this;
    best_effort(context(), "trim the log", [&] { trim_log(copy); });
  }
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
  fail_no_version(name);
}

void Container::fail_no_version(std::string_view name) const {
  if (name.empty()) {
    fail(ErrorKind::not_found, "{} has no version yet: no save has finished", store().url(""));
  }
  fail(ErrorKind::not_found, "{} has no version named '{}'; railyard versions lists them",
       store().url(""), name);
}

std::optional<VersionRecord> Container::newest_version() const {
  std::optional<VersionRecord> found;
  read_txn([&](const Record&, Catalogue& catalogue) { found = catalogue.newest_version(); });
  return found;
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
      if (!deleted.is_committed()) found.push_back(deleted.transfer);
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
                            transfer.name, store().url("")))};
}

void Container::forbid_sharing() {
  write_txn([](Record& next, Catalogue&) {
    // A log that is still in format 1 has no hashes, and so nothing to lend.
    if (next.next_anchor.number == 0 || next.unshareable_through == next.last_sequence) return;
    next.unshareable_through = next.last_sequence;
    next.operations.emplace_back("forbid sharing");
  });
}

void Container::report_damage() {
  best_effort(context(), "keep incremental saves from sharing the damaged blocks",
              [&] { forbid_sharing(); });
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
       store().url(""), name);
}

}  // namespace railyard
