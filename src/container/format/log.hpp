#pragma once

#include <functional>
#include <optional>

#include "container/format/record.hpp"
#include "io/context.hpp"

namespace railyard {

/// The highest record number in a listing of the log. Finds the log's end even if an external purge
/// has deleted the last known record.
std::optional<std::uint64_t> highest_record_number(Store& store);

/// The hint is the number of a recent record, so that readers need not list the log. It may be
/// stale or absent.
std::optional<std::uint64_t> read_hint(Store& store);
void write_hint(Store& store, std::uint64_t number);

/// A container's records, numbered from 1. Railyard deletes none, but a purge may take the old
/// ones. Not thread-safe, but any number of processes may each have one.
class Log {
 public:
  /// Turns a copy of the newest record into the next, naming what it did in `operations`. If it
  /// names nothing, nothing is appended. It is called again each time another writer appends first.
  using Change = std::function<void(Record& next)>;

  Log(Store& store, const Context& context) : store_(store), context_(context) {}

  /// The newest record, as of the last refresh() or append().
  [[nodiscard]] const Record& newest() const { return newest_.value(); }

  /// Reads what others have appended. False only if there provably is no container.
  bool refresh();

  /// Creates the container unless there is one. Returns true if this call created it.
  bool create(Properties properties);

  /// Calls `read` with the newest known record. Garbage collection may delete the shards of a
  /// record once there is a newer one, so after ErrorKind::damaged `read` is called again if there
  /// is.
  void read_txn(const std::function<void(const Record&)>& read);

  /// Appends a record, which is durable on return. If it throws, the change has not been made,
  /// except that after ErrorKind::outcome_unknown or ErrorKind::cancelled it may have been.
  void append(const Change& change);

  /// Makes the newest record durable, in case its writer died before syncing it. Throws
  /// ErrorKind::outcome_unknown if it cannot: readers see the record, but it may not last.
  void sync_head();

  void update_hint() { write_hint(store_, newest().number); }

 private:
  std::optional<Record> read(std::uint64_t number);
  bool read_start();
  bool skip_purged_records();
  bool try_append(Record record);

  Store& store_;
  const Context& context_;
  std::optional<Record> newest_;
  Instant seen_;  ///< When `newest_` was last known to be in the store.
};

}  // namespace railyard
