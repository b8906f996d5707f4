// To go back to the last whole record, R:
//
//   1. Take R's state. If a later GC has freed R's catalogue, take the one that it left.
//   2. Write that state under each lost number, in order, so that a reader who is behind finds no
//      gap. Until the last is written the log still counts as damaged, so a rerun goes on.
//   3. Append one more record, which a process that still holds a lost one will see.

#include "container/ops/log_recovery.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/container.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/first_run.hpp"

namespace railyard {
namespace {

// The hint has no checksum, so it may name any number.
constexpr std::uint64_t max_records_rewritten = 4096;

bool succeeds_undamaged(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return false;
  }
}

bool is_whole(Store& store, const TreeRef& catalogue) {
  return succeeds_undamaged(
      [&] { TreeReader(store, catalogue).scan("", [](const Row&) { return true; }); });
}

// The roots of the intact catalogues that were written for records above `after`, by record number.
std::map<std::uint64_t, ShardRef> later_catalogues(Store& store, std::uint64_t after) {
  std::map<std::uint32_t, std::multimap<std::uint64_t, ShardRef>> by_level;
  store.list(layout::catalogue, Listing::folder, [&](const ObjectInfo& info) {
    const auto number = layout::number_of(info.key);
    const auto frame = number > after ? store.get(info.key) : std::nullopt;
    if (!frame) return true;
    succeeds_undamaged([&] {
      const ShardRef shard = refer_to_shard(info.key, *frame);
      const Shard parsed = parse_shard(*frame, shard, std::nullopt, store.url(info.key));
      by_level[parsed.level].emplace(number.value(), shard);
    });
    return true;
  });
  std::map<std::uint64_t, ShardRef> roots;
  if (by_level.empty()) return roots;
  for (const auto& [number, shard] : by_level.rbegin()->second) {
    if (is_whole(store, {shard})) roots.emplace(number, shard);
  }
  return roots;
}

void adopt_catalogue(Store& store, Record& record, const ShardRef& root) {
  record.catalogue = {root};
  if (record.newest && !is_edited_head(*record.newest)) record.newest.reset();
  Catalogue catalogue(store, record);
  for (const VersionRecord& version : catalogue.versions()) {
    if (!record.newest || is_newer(version, *record.newest)) record.newest = version;
    record.last_sequence = std::max(record.last_sequence, version.transfer.sequence);
  }
  const std::vector<VersionRecord> deleted = catalogue.marked_deleted();
  std::erase_if(record.transfers, [&](const PendingVersion& transfer) {
    return catalogue.outcome_of(transfer) ||
           std::ranges::any_of(deleted, [&](const VersionRecord& version) {
             return version.transfer.id == transfer.id;
           });
  });
}

std::string describe_loss(Store& store, const Record& kept, std::uint64_t last_lost,
                          const std::map<std::uint64_t, ShardRef>& later) {
  std::string text = fmt::format(
      "went back to record {} ({}), as the log had lost those up to {}; the newest version is {}",
      kept.number, join(kept.operations, ", "), last_lost,
      kept.newest ? fmt::format("'{}'", kept.newest->transfer.name) : "none");
  std::set<std::string> gone;
  succeeds_undamaged([&] {
    Catalogue catalogue(store, kept);
    const std::string hinted = read_hinted_version(store);
    if (!hinted.empty() && !catalogue.by_name(hinted)) gone.insert(fmt::format("'{}'", hinted));
    if (later.empty()) return;
    for (const VersionRecord& version :
         Catalogue(store, {.catalogue = {later.rbegin()->second}}).versions()) {
      if (!catalogue.outcome_of(version.transfer))
        gone.insert(fmt::format("'{}'", version.transfer.name));
    }
  });
  if (!gone.empty())
    text += fmt::format("; lost with them: {}", join({gone.begin(), gone.end()}, ", "));
  return printable(text +
                   "; any other versions, edits and attributes since that record are lost too, but "
                   "the plain files of those versions are still in their folders");
}

// A lost record may have committed an open transfer. In S3 nothing tells its plain files from those
// of a dead one, which a prune deletes. In a file system, the commit has removed the intent list.
void forget_transfers_to_s3(Store& store, Record& record) {
  std::erase_if(record.transfers, [&](const PendingVersion& transfer) {
    return has_plain_files(transfer.placement) &&
           !holder_of_files(store, transfer).traits().file_system;
  });
}

}  // namespace

std::optional<std::string> recover_log(Store& store, const Context& context) {
  Log log(store, context);
  bool exists = false;
  const bool opens = succeeds_undamaged([&] { exists = log.refresh(); });
  if (opens && (!exists || is_whole(store, log.newest().catalogue))) return std::nullopt;

  std::set<std::uint64_t, std::greater<>> numbers;
  for (const std::string& folder : folders_in(store, layout::log)) {
    if (const auto number = parse_unsigned(name_in_parent(folder))) numbers.insert(*number);
  }
  std::optional<Record> whole;
  for (auto number = numbers.begin(); !whole && number != numbers.end(); ++number) {
    succeeds_undamaged([&] { whole = read_record(store, *number); });
    if (whole && whole->number != *number) whole.reset();
  }
  if (!whole) {
    fail(ErrorKind::damaged,
         "no record of the log of {} is whole; only its plain files can be copied out, unchecked",
         store.url(""));
  }

  require_writable(*whole, store.url(""));
  Record record = *whole;
  const auto later = later_catalogues(store, record.number);
  std::uint64_t last_lost = std::max(*numbers.begin(), read_hint(store).value_or(0));
  if (!later.empty() && !is_whole(store, record.catalogue)) {
    adopt_catalogue(store, record, later.begin()->second);
    last_lost = std::max(last_lost, later.begin()->first);
  }
  std::optional<std::string> loss;
  if (last_lost > record.number) {
    require_all_targets(store);
    loss = describe_loss(store, record, last_lost, later);
    forget_transfers_to_s3(store, record);
    last_lost = std::min(last_lost, record.number + max_records_rewritten);
    // Each lost record may have given out a sequence.
    record.last_sequence += last_lost - record.number;
    // The lost records may have passed locks on, so all holders are fenced.
    record.locks.clear();
    record.properties[recovered_property] = "1";
    record.operations = {fmt::format("recover {}", record.number)};
    record.anchor = record.next_anchor;
    record.time_ns = context.runtime.wall_time_ns();
    while (record.number++ <= last_lost) {
      record.forgotten_through = record.number;
      put_durably(store, {{layout::record(record.number), format_record(record)}});
    }
    --record.number;
    for (const std::uint64_t number : numbers) {
      if (number > record.number) remove_tree(store, parent_of(layout::record(number)));
    }
  }
  write_hint(store, record.number, record.newest);
  return loss;
}

}  // namespace railyard
