// Old records are deleted, so a writer that has slept can create a number a second time, and a
// reader can find that false record, or a gap. Anchors tell these from the end of the log:
//
//   - An anchor is an object with a record's number and a random id in its key. It is written
//     before that record, which announces it. Each record names the last one announced before it.
//   - Trimming deletes all anchors up to a number, durably, before any record up to that number.
//   - So if a record's anchor is still there after the record was read, no number from the
//     anchor's on had been trimmed: the record is true, and so is the absence of the next. A false
//     record names an anchor that had gone before it was written.
//   - Without an anchor, a listing decides: trimming leaves the last kept_records() numbers.
//
// To append:
//
//   1. Apply the change to the newest known record, N.
//   2. Create record N + 1 if it is absent, with a fresh token in its `appends`.
//   3. If that plainly succeeds, and N's anchor is still there, it is done.
//   4. Otherwise read on to the newest record. If that has the token, it did succeed.
//   5. Go to 1. Edits may be committed without a pause, so a writer that keeps losing to them joins
//      the CommitQueue.
#include "container/format/log.hpp"

#include <algorithm>
#include <utility>

#include "base/codec.hpp"
#include "base/damage.hpp"
#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/commit_queue.hpp"
#include "container/format/layout.hpp"
#include "container/format/tombstone.hpp"
#include "container/gc/edits.hpp"

namespace railyard {
namespace {

constexpr Duration first_back_off = 2ms;
constexpr int max_doublings = 8;
constexpr int records_before_strides = 3;
constexpr Duration record_recheck_interval = 1s;
constexpr std::uint64_t default_kept_records = 128;
constexpr std::uint64_t edits_between_hints = 16;
constexpr std::size_t max_remembered_appends = 64;

[[noreturn]] void fail_unknown(const Store& store, const Record& record, const Error& cause) {
  fail(ErrorKind::outcome_unknown,
       "it is unknown whether '{}' took effect in {}; the same command settles it ({})",
       join(record.operations, ", "), store.url(""), cause.what());
}

// The message suggests a repair: without the newest record, no other version can be read either.
[[noreturn]] void fail_log_damaged(const Store& store, std::string_view finding) {
  fail(ErrorKind::damaged,
       "the log of {} is damaged: {}; railyard verify --repair brings it back from a pool's "
       "targets, or else goes back to the last whole record",
       store.url(""), finding);
}

[[noreturn]] void fail_missing(const Store& store, std::uint64_t number) {
  fail_log_damaged(store, store.url(layout::record(number)) + " is missing");
}

[[noreturn]] void fail_misplaced(const Store& store, std::uint64_t number) {
  fail_damaged(store.url(layout::record(number)), "it belongs elsewhere");
}

[[noreturn]] void fail_gone(const Store& store) {
  fail(ErrorKind::not_found, "{} has been destroyed since it was opened; start again",
       store.url(""));
}

std::string key_of(const Anchor& anchor) { return layout::anchor(anchor.number, anchor.id); }

// The anchor to look for after reading this record. One that has none of its own is permanent.
const Anchor& voucher_of(const Record& record) {
  return record.anchor.number > 0 ? record.anchor : record.next_anchor;
}

}  // namespace

std::uint64_t kept_records(const Record& record) {
  return std::max<std::uint64_t>(
      number_in(record, kept_records_property).value_or(default_kept_records), 2);
}

std::optional<std::uint64_t> highest_record_number(Store& store) {
  std::optional<std::uint64_t> highest;
  store.list(layout::log, Listing::folder, [&](const ObjectInfo& info) {
    highest = std::max(highest, parse_unsigned(name_in_parent(info.key)));
    return true;
  });
  return highest;
}

std::optional<std::uint64_t> read_hint(Store& store) {
  const std::string text = store.get(layout::hint).value_or("") + '\n';
  const auto hint = parse_unsigned(trim(split(text, '\n').at(0)));
  return hint > 0U ? hint : std::nullopt;
}

std::string read_hinted_version(Store& store) {
  const std::string text = store.get(layout::hint).value_or("") + '\n';
  return std::string(split(text, '\n').at(1));
}

void write_hint(Store& store, std::uint64_t number, const std::optional<VersionRecord>& newest) {
  std::string name = newest ? newest->transfer.name : "";
  if (name.ends_with(edited_suffix)) name.resize(name.size() - edited_suffix.size());
  store.put_unsynced(layout::hint, fmt::format("{}\n{}\n", number, name));
}

const Record& Log::newest() const {
  if (!newest_) fail(ErrorKind::failed, "the log of {} has not been opened", store_->url(""));
  return *newest_;
}

std::optional<Record> Log::read(std::uint64_t number) const {
  std::optional<Record> record;
  try {
    record = read_record(*store_, number);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    fail_log_damaged(*store_, strip_damage_advice(error.what()));
  }
  if (record && record->number != number) fail_misplaced(*store_, number);
  return record;
}

bool Log::is_in_store(const Record& record) const {
  const auto stored = read(record.number);
  return stored && stored->container == record.container;
}

// A read, since a network file system may answer a stat from its cache.
bool Log::is_in_store(const Anchor& anchor) const {
  return store_->get(key_of(anchor)).has_value();
}

// The last record of the run that follows `from`, if there is any. Each record has the whole state,
// so a reader that is far behind doubles its stride until it overshoots, and then halves it.
std::optional<Record> Log::read_on(const Record& from) const {
  std::optional<Record> last;
  bool has_overshot = false;
  for (std::uint64_t stride = 1, found = 0; stride > 0;) {
    auto next = read((last ? last->number : from.number) + stride);
    if (!next) {
      has_overshot = true;
      stride /= 2;
      continue;
    }
    if (next->container != from.container) {
      if (is_in_store(from)) fail_misplaced(*store_, next->number);
      return next;
    }
    last = std::move(next);
    if (!has_overshot && ++found >= records_before_strides) stride *= 2;
  }
  return last;
}

// The last record of the run that begins at this number. That is most likely the first.
std::optional<Record> Log::read_from(std::uint64_t number) const {
  std::optional<Record> first;
  std::optional<Record> next;
  run_together(*store_, {[&] { first = read(number); }, [&] { next = read(number + 1); }});
  if (!first || !next) return first;
  if (next->container != first->container) fail_misplaced(*store_, next->number);
  return read_on(*next).value_or(*next);
}

std::optional<Record> Log::find_by_listing() const {
  for (auto number = highest_record_number(*store_); number;) {
    auto record = read(*number);
    const auto highest = highest_record_number(*store_);
    if (record && highest < *number + kept_records(*record)) return record;
    if (!record && highest == number) fail_missing(*store_, *number);
    number = highest;
  }
  return std::nullopt;
}

// Returns false if the listing shows no record of this container.
bool Log::adopt_by_listing() {
  auto found = find_by_listing();
  if (!found || (newest_ && found->container != newest_->container)) return false;
  if (newest_ && found->number < newest_->number) fail_missing(*store_, newest_->number);
  lacks_anchor_ = found->next_anchor.number > 0 && !is_in_store(found->next_anchor);
  newest_ = std::make_shared<Record>(std::move(*found));
  return true;
}

bool Log::open() {
  std::optional<std::uint64_t> hint = read_hint(*store_);
  if (auto last = hint ? read_from(*hint) : std::nullopt) {
    const Anchor& anchor = voucher_of(*last);
    if (anchor.number > 0 && !is_in_store(anchor)) return adopt_by_listing();
    newest_ = std::make_shared<Record>(std::move(*last));
    return true;
  }

  bool has_log = false;
  bool has_data = false;
  store_->list(layout::home, Listing::folder, [&](const ObjectInfo& info) {
    has_log = has_log || info.key == layout::log;
    has_data = has_data || info.key == layout::data || info.key == layout::anchors;
    return true;
  });
  // The hint has no checksum, so it is read again before it counts as proof of a lost record.
  if (hint) hint = read_hint(*store_);
  const bool exists = (has_log || hint) && adopt_by_listing();
  if (hint && (!exists || newest().number < *hint)) {
    newest_.reset();
    fail_missing(*store_, *hint);
  }
  // Data and anchors are only ever written after the first record.
  if (has_data && !exists) fail_log_damaged(*store_, store_->url(layout::log) + " has no records");
  return exists;
}

bool Log::catch_up(bool is_behind) {
  const Instant asked = context_->runtime.now();
  auto later = is_behind ? read_from(newest().number + 1) : read_on(newest());
  const Anchor& anchor = later ? voucher_of(*later) : newest().next_anchor;
  // The known record is read again now and then, to notice that it has been lost.
  const bool rereads = !later && (anchor.number == 0 || is_stale());
  bool is_anchored = true;
  bool is_there = !later || later->container == newest().container;
  std::vector<std::function<void()>> checks;
  if (anchor.number > 0) checks.emplace_back([&] { is_anchored = is_in_store(anchor); });
  if (rereads) checks.emplace_back([&] { is_there = is_in_store(newest()); });
  run_together(*store_, checks);

  if (!is_anchored || !is_there) {
    if (!adopt_by_listing()) return false;
  } else if (later) {
    newest_ = std::make_shared<Record>(std::move(*later));
    lacks_anchor_ = false;
  } else if (!rereads) {
    return true;
  }
  seen_ = asked;
  return true;
}

bool Log::refresh(bool is_behind) {
  if (newest_) {
    is_gone_ = !catch_up(is_behind);
  } else {
    seen_ = context_->runtime.now();
    if (!open()) return false;
  }
  return !is_gone_ && !is_tombstone(newest());
}

bool Log::is_stale() const {
  return is_gone_ || context_->runtime.now() - seen_ > record_recheck_interval;
}

bool Log::seems_current() const {
  bool has_next = false;
  bool is_anchored = false;
  const Anchor& anchor = newest().next_anchor;
  run_together(
      *store_,
      {[&] { has_next = store_->get(layout::record(newest().number + 1)).has_value(); },
       [&] { is_anchored = anchor.number > 0 ? is_in_store(anchor) : is_in_store(newest()); }});
  return !has_next && is_anchored;
}

bool Log::create(Properties properties) {
  if (refresh()) return false;
  if (is_gone_) fail_gone(*store_);
  if (!newest_) {
    return try_append({.number = 1,
                       .container = context_->runtime.random_id(),
                       .properties = std::move(properties),
                       .operations = {"create"}});
  }
  return append([&](Record& next) {
    if (is_tombstone(next)) recreate(next, properties);
  });
}

void Log::read_txn(const std::function<void(const Record&)>& read) {
  for (;;) {
    const std::uint64_t number = newest().number;
    try {
      return read(newest());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      refresh();
      if (newest().number == number) throw;
    }
  }
}

bool Log::append(const Change& change) {
  Runtime& runtime = context_->runtime;
  CommitQueue queue(*store_, *context_);
  for (int losses = 0;; ++losses) {
    const Instant began = runtime.now();
    Record next;
    read_txn([&](const Record& record) {
      require_writable(record, store_->url(""));
      next = record;
      ++next.number;
      next.operations.clear();
      change(next);
    });
    if (next.operations.empty()) return false;
    if (try_append(std::move(next))) return true;
    if (losses == 0) continue;
    if (is_edit(newest())) {
      if (!queue.await(runtime.now() - began)) continue;
    } else {
      runtime.sleep(runtime.jitter(first_back_off * (1 << std::min(losses, max_doublings))),
                    context_->stop);
    }
    refresh();
  }
}

// Adds what the log itself needs to the record, and writes a new anchor if one is due.
void Log::stamp(Record& next) {
  Runtime& runtime = context_->runtime;
  next.time_ns = runtime.wall_time_ns();
  std::erase(next.appends, last_success_);
  next.appends.push_back({next.number, runtime.random()});
  if (next.appends.size() > max_remembered_appends) {
    next.forgotten_through = next.appends.front().number;
    next.appends.erase(next.appends.begin());
  }

  next.anchor = next.next_anchor;
  // A writer that knows of no anchor must find its number taken, however long it has slept.
  if (next.anchor.number == 0) next.permanent_through = next.number;
  // Record 1 has none, so that a failed creation leaves nothing behind.
  if (next.number > 1 && (next.anchor.number == 0 || lacks_anchor_ ||
                          next.number - next.anchor.number >= kept_records(next) / 2)) {
    next.next_anchor = {next.number, runtime.random_id()};
    put_durably(*store_, {{key_of(next.next_anchor), "\n"}});
  }
}

// Returns false if another writer has appended first. newest() is then up to date.
bool Log::try_append(Record next) {
  if (newest_ && is_stale()) {
    refresh();
    if (is_gone_) fail_gone(*store_);
    if (newest().number >= next.number) return false;
  }
  stamp(next);
  last_attempt_ = next.appends.back();

  bool is_created = false;
  std::optional<Error> failure;
  try {
    is_created = store_->create(layout::record(next.number), format_record(next));
  } catch (const Error& error) {
    // Any other error may be the reply to a retry of a request that succeeded, so read back.
    if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::outcome_unknown) throw;
    failure = error;
  }

  try {
    if (is_created && confirm(next)) {
      newest_ = std::make_shared<Record>(std::move(next));
      seen_ = context_->runtime.now();
      lacks_anchor_ = false;
      last_success_ = last_attempt_;
      return true;
    }
    if (is_created) withdraw_if_destroyed(next);
    if (!is_gone_) refresh(true);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::damaged) throw;
    fail_unknown(*store_, next, failure.value_or(error));
  }
  return settle(next, failure);
}

// Whether the record that has just been created is surely true. Writes the hint meanwhile.
bool Log::confirm(const Record& next) {
  bool is_true = !newest_;
  std::vector<std::function<void()>> steps;
  if (newest_) {
    steps.emplace_back([&] {
      is_true = next.anchor.number > 0 ? is_in_store(next.anchor) : is_in_store(newest());
    });
  }
  if (!is_edit(next) || next.number % edits_between_hints == 0) {
    steps.emplace_back([&] {
      best_effort(*context_, "leave a hint",
                  [&] { write_hint(*store_, next.number, next.newest); });
    });
  }
  run_together(*store_, steps);
  return is_true;
}

// A job may outlive its container. Its record would then begin a log with no beginning, or lie in
// wait in the log of a new container.
void Log::withdraw_if_destroyed(const Record& next) {
  if (is_in_store(newest())) return;
  const auto found = find_by_listing();
  if (found && found->number > next.number && found->container == next.container) return;
  is_gone_ = true;
  best_effort(*context_, "tidy up", [&] {
    remove_tree(*store_, parent_of(layout::record(next.number)));
    if (read_hint(*store_) == next.number) store_->remove({std::string(layout::hint)});
    if (next.next_anchor != next.anchor) store_->remove({key_of(next.next_anchor)});
    if (!store_->traits().file_system) return;
    for (const std::string_view folder : {layout::anchors, layout::log, layout::home})
      remove_if_empty(*store_, std::string(folder));
  });
}

// Decides an attempt that did not plainly succeed, now that newest() is up to date.
bool Log::settle(const Record& next, const std::optional<Error>& failure) {
  if (is_gone_) fail_gone(*store_);
  if (!newest_ || newest().number < next.number) {
    // A request that timed out may still arrive.
    if (failure && failure->kind() == ErrorKind::unavailable) fail_unknown(*store_, next, *failure);
    if (failure) throw Error(*failure);
    fail_damaged(store_->url(layout::record(next.number)), "its place is taken, but it is missing");
  }
  try {
    if (!has_succeeded(last_attempt_)) return false;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    fail_unknown(*store_, next, error);
  }
  sync_head();
  last_success_ = last_attempt_;
  return true;
}

bool Log::has_succeeded(const AppendId& attempt) {
  if (std::ranges::count(newest().appends, attempt) > 0) return true;
  if (newest().forgotten_through < attempt.number) return false;
  const auto record = read(attempt.number);
  if (!record || !refresh() || newest().number >= attempt.number + kept_records(newest())) {
    fail(ErrorKind::outcome_unknown, "{} has been trimmed meanwhile",
         store_->url(layout::record(attempt.number)));
  }
  return std::ranges::count(record->appends, attempt) > 0;
}

void Log::sync_head() {
  for (;;) {
    const std::uint64_t number = newest().number;
    try {
      const auto writer = store_->writer("0");
      writer->sync_existing({.key = layout::record(number)});
      writer->flush();
      return;
    } catch (const TransferStateLost& error) {
      // The record may have been trimmed. Any later one has its change.
      if (!refresh() || newest().number == number) fail_unknown(*store_, newest(), error);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      fail_unknown(*store_, newest(), error);
    }
  }
}

}  // namespace railyard
