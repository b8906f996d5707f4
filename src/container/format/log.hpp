#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "container/format/record.hpp"
#include "io/context.hpp"

namespace railyard {

/// Sets how many records trimming leaves. It must not change after record 1.
inline constexpr std::string_view kept_records_property = "log.keep";

/// How many records up to this one trimming leaves.
std::uint64_t kept_records(const Record& record);

/// The highest record number in a listing of the log.
std::optional<std::uint64_t> highest_record_number(Store& store);

/// The hint is the number of a recent record, so that readers need not list the log. It may be
/// stale or absent.
std::optional<std::uint64_t> read_hint(Store& store);
/// The name of that record's newest version, to tell the user of if the record is lost.
std::string read_hinted_version(Store& store);
void write_hint(Store& store, std::uint64_t number,
                const std::optional<VersionRecord>& newest = {});

/// A container's records, numbered from 1. Old ones are trimmed, and a purge may take more. Not
/// thread-safe, but any number of processes may each have one.
class Log {
 public:
  /// Turns a copy of the newest record into the next, naming what it did in `operations`. If it
  /// names nothing, nothing is appended. It is called again each time another writer appends first.
  using Change = std::function<void(Record& next)>;

  Log(Store& store, const Context& context) : store_(&store), context_(&context) {}

  [[nodiscard]] bool is_open() const { return newest_ != nullptr; }

  /// The newest record, as of the last refresh() or append().
  [[nodiscard]] const Record& newest() const;

  /// Reads what others have appended. False only if there provably is no container, or no longer
  /// the one that was opened.
  bool refresh() { return refresh(false); }

  /// Whether the last look at the store showed that the container which was opened has gone.
  [[nodiscard]] bool is_gone() const { return is_gone_; }

  /// Whether newest() has not been seen in the store for a while.
  [[nodiscard]] bool is_stale() const;

  /// Whether refresh() would find nothing new. It costs one wait less, but may be wrong if the
  /// caller sleeps meanwhile.
  [[nodiscard]] bool seems_current() const;

  /// Creates the container unless there is one. Returns true if this call created it.
  bool create(Properties properties);

  /// Calls `read` with the newest known record. Garbage collection may delete the shards of a
  /// record once there is a newer one, so after ErrorKind::damaged `read` is called again if there
  /// is.
  void read_txn(const std::function<void(const Record&)>& read);

  /// Appends a record, which is durable on return, and returns whether there was one to append. If
  /// it throws, the change has not been made, except that after ErrorKind::outcome_unknown or
  /// ErrorKind::cancelled it may have been.
  bool append(const Change& change);

  /// The last record that this object has tried to create.
  [[nodiscard]] const AppendId& last_attempt() const { return last_attempt_; }

  /// Whether an attempt, of any process, has succeeded. newest() must have reached its number.
  /// Throws ErrorKind::outcome_unknown if the log no longer tells.
  bool has_succeeded(const AppendId& attempt);

  /// Makes the newest record durable, in case its writer died before syncing it. Throws
  /// ErrorKind::outcome_unknown if it cannot: readers see the record, but it may not last.
  void sync_head();

  /// append() does this by itself, but only now and then for edits.
  void update_hint() { write_hint(*store_, newest().number, newest().newest); }

 private:
  [[nodiscard]] std::optional<Record> read(std::uint64_t number) const;
  [[nodiscard]] bool is_in_store(const Record& record) const;
  [[nodiscard]] bool is_in_store(const Anchor& anchor) const;
  [[nodiscard]] std::optional<Record> read_on(const Record& from) const;
  [[nodiscard]] std::optional<Record> read_from(std::uint64_t number) const;
  bool refresh(bool is_behind);
  [[nodiscard]] std::optional<Record> find_by_listing() const;
  bool open();
  bool catch_up(bool is_behind);
  bool adopt_by_listing();
  void stamp(Record& next);
  bool try_append(Record next);
  bool confirm(const Record& next);
  bool settle(const Record& next, const std::optional<Error>& failure);
  void withdraw_if_destroyed(const Record& next);

  Store* store_;
  const Context* context_;
  std::shared_ptr<const Record> newest_;  ///< Shared, as a busy mount copies its Log many times.
  Instant seen_;                          ///< When `newest_` was last known to be in the store.
  bool is_gone_ = false;
  bool lacks_anchor_ = false;  ///< A purge has taken the newest record's `next_anchor`.
  AppendId last_attempt_;
  AppendId last_success_;
};

}  // namespace railyard
