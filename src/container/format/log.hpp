#pragma once

#include <functional>
#include <optional>

#include "container/format/record.hpp"
#include "io/context.hpp"

namespace railyard {

/// The newest record that a listing shows, for when a purge has taken the one that was known.
std::optional<std::uint64_t> highest_record_number(Store& store);

/// The hint names a record that has been written, which spares readers a listing.
std::optional<std::uint64_t> read_hint(Store& store);
void write_hint(Store& store, std::uint64_t number);

/// A container's records, numbered from 1. Railyard deletes none, but a purge may take the old
/// ones. Not thread-safe, but any number of processes may each have one.
class Log {
 public:
  /// Turns a copy of the newest record into the next, naming what it did in `operations`. If it
  /// names nothing, nothing is appended. It is called again each time another writer wins.
  using Change = std::function<void(Record& next)>;

  Log(Store& store, const Context& context) : store_(store), context_(context) {}

  /// As of the last refresh() or append().
  [[nodiscard]] const Record& newest() const { return newest_.value(); }

  /// Reads what others have appended. False only if there provably is no container.
  bool refresh();

  /// Makes the container unless there is one, and says whether it did.
  bool create(Properties properties);

  /// Reads what the newest record refers to. A clean-up may remove that as soon as there is a newer
  /// record, and then `read` is called again.
  void consult(const std::function<void(const Record&)>& read);

  /// On return the change is durable. Only after ErrorKind::outcome_unknown or cancelled may it
  /// have happened all the same.
  void append(const Change& change);

  /// Makes the newest record durable, which its writer may not have lived to do. Throws
  /// ErrorKind::outcome_unknown if it cannot: readers see the record, but it may not last.
  void confirm();

  void leave_hint() { write_hint(store_, newest().number); }

 private:
  std::optional<Record> read(std::uint64_t number);
  bool read_start();
  bool skip_purged_records();
  bool offer(Record record);

  Store& store_;
  const Context& context_;
  std::optional<Record> newest_;
  Instant seen_;  ///< When `newest_` was last known to be in the store.
};

}  // namespace railyard
