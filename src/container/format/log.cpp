// To append:
//
//   1. Apply the change to the newest known record, N.
//   2. Create record N + 1 if it is absent, with a fresh token in it.
//   3. If that does not plainly succeed, read N + 1. If it has this token, it did succeed.
//   4. Otherwise read on to the newest record, and go to 1. Edits may be committed without a pause,
//      so a writer that keeps losing to them joins the CommitQueue.

#include "container/format/log.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/damage.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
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

}  // namespace

std::optional<std::uint64_t> highest_record_number(Store& store) {
  std::optional<std::uint64_t> highest;
  store.list(layout::log, Listing::folder, [&](const ObjectInfo& info) {
    highest = std::max(highest, parse_unsigned(name_in_parent(info.key)));
    return true;
  });
  return highest;
}

std::optional<std::uint64_t> read_hint(Store& store) {
  const auto hint = parse_unsigned(trim(store.get(layout::hint).value_or("")));
  return hint > 0U ? hint : std::nullopt;
}

void write_hint(Store& store, std::uint64_t number) {
  store.put_unsynced(layout::hint, fmt::format("{}\n", number));
}

std::optional<Record> Log::read(std::uint64_t number) {
  std::optional<Record> record;
  try {
    record = read_record(store_, number);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    fail_log_damaged(store_, strip_damage_advice(error.what()));
  }
  if (record &&
      (record->number != number || (newest_ && record->container != newest_->container))) {
    fail_damaged(store_.url(layout::record(number)), "it belongs elsewhere");
  }
  return record;
}

// Reads a recent record, from which refresh() searches forward. False if there is provably none.
bool Log::read_start() {
  std::optional<std::uint64_t> hint = read_hint(store_);
  if (hint) newest_ = read(*hint);
  if (newest_) return true;

  bool has_log = false;
  bool has_data = false;
  store_.list(layout::home, Listing::folder, [&](const ObjectInfo& info) {
    has_log = has_log || info.key == layout::log;
    has_data = has_data || info.key == layout::data;
    return true;
  });
  // The hint has no checksum, so it is read again before it counts as proof of a lost record.
  if (hint) hint = read_hint(store_);
  const auto start = std::max(hint, has_log ? highest_record_number(store_) : std::nullopt);
  // Data is only ever written after the first record.
  if (has_data && !start) fail_log_damaged(store_, store_.url(layout::log) + " has no records");
  if (!start) return false;
  newest_ = read(*start);
  if (!newest_) fail_log_damaged(store_, store_.url(layout::record(*start)) + " is missing");
  return true;
}

// An external purge deletes the oldest records first. So a missing next record proves the end of
// the log only if the known record is still there afterwards. Returns true if the known record had
// gone and `newest_` has moved to a later one.
bool Log::skip_purged_records() {
  const Instant asked = context_.runtime.now();
  const std::uint64_t known = newest().number;
  if (read(known)) {
    seen_ = asked;
    return false;
  }
  const auto highest = highest_record_number(store_);
  auto later = highest > known ? read_record(store_, highest.value()) : std::nullopt;
  if (!later || later->container != newest().container) return false;
  newest_ = std::move(later);
  seen_ = asked;
  return true;
}

bool Log::refresh() {
  const Instant asked = context_.runtime.now();
  if (!newest_) {
    if (!read_start()) return false;
    seen_ = asked;
  }

  // Each record has the whole state, so a reader that is far behind skips records: it doubles its
  // stride until it overshoots, and then halves it.
  bool has_overshot = false;
  for (std::uint64_t stride = 1, found = 0; stride > 0;) {
    auto next = read(newest_->number + stride);
    if (!next) {
      has_overshot = true;
      stride /= 2;
      continue;
    }
    newest_ = std::move(next);
    seen_ = asked;
    if (!has_overshot && ++found >= records_before_strides) stride *= 2;
  }
  if (asked - seen_ > record_recheck_interval && skip_purged_records()) return refresh();
  return !is_tombstone(newest());
}

bool Log::create(Properties properties) {
  if (refresh()) return false;
  if (!newest_) {
    return try_append({.number = 1,
                       .container = context_.runtime.random_id(),
                       .properties = std::move(properties),
                       .operations = {"create"}});
  }
  bool made = false;
  append([&](Record& next) {
    made = is_tombstone(next);
    if (made) recreate(next, properties);
  });
  return made;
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

void Log::append(const Change& change) {
  CommitQueue queue(store_, context_, [this] { refresh(); });
  for (int losses = 0;; ++losses) {
    const Instant began = context_.runtime.now();
    Record next;
    read_txn([&](const Record& record) {
      next = record;
      ++next.number;
      next.operations.clear();
      change(next);
    });
    if (next.operations.empty() || try_append(std::move(next))) return;
    if (losses > 0 && is_edit(newest())) {
      queue.await(context_.runtime.now() - began);
    } else if (losses > 0) {
      const Duration pause = first_back_off * (1 << std::min(losses, max_doublings));
      context_.runtime.sleep(context_.runtime.jitter(pause), context_.stop);
    }
    refresh();
  }
}

bool Log::try_append(Record record) {
  // Check that the container still exists. A job may outlive it, and the job's record would then
  // start a log with no beginning, or corrupt the log of a new container.
  if (newest_ &&
      Duration(context_.runtime.wall_time_ns() - newest_->time_ns) > record_recheck_interval &&
      !read(newest_->number)) {
    if (skip_purged_records()) return false;
    fail(ErrorKind::not_found, "{} has been destroyed since it was opened; start again",
         store_.url(""));
  }
  record.writer = context_.runtime.random_id();
  record.time_ns = context_.runtime.wall_time_ns();
  const std::string key = layout::record(record.number);
  std::optional<Error> failure;
  try {
    if (store_.create(key, format_record(record))) {
      newest_ = std::move(record);
      seen_ = context_.runtime.now();
      return true;
    }
  } catch (const Error& error) {
    // Any other error may be the reply to a retry of a request that succeeded, so read back.
    if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::outcome_unknown) throw;
    failure = error;
  }

  std::optional<Record> stored;
  try {
    stored = read(record.number);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::damaged) throw;
    fail_unknown(store_, record, failure.value_or(error));
  }
  if (!stored) {
    // A request that timed out may still arrive.
    if (failure && failure->kind() == ErrorKind::unavailable)
      fail_unknown(store_, record, *failure);
    if (failure) throw Error(*failure);
    fail_damaged(store_.url(key), "its place is taken, but it is missing");
  }
  const bool own = stored->writer == record.writer;
  newest_ = std::move(stored);
  if (own) sync_head();
  return own;
}

void Log::sync_head() {
  try {
    const auto writer = store_.writer("0");
    writer->sync_existing({.key = layout::record(newest().number)});
    writer->flush();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    fail_unknown(store_, newest(), error);
  }
}

}  // namespace railyard
