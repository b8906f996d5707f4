#pragma once

#include <list>
#include <map>
#include <mutex>

#include "data/segment.hpp"
#include "io/budget.hpp"

namespace railyard::fs {

/// Neighbouring blocks of one stored object.
struct Run {
  Extent blocks;
  std::mutex mutex;
  std::optional<Buffer> bytes;  ///< Once they have been fetched and checked.
};

/// The runs that all connections of a process keep, in one share of its budget. The one that was
/// used longest ago goes first, whoever's it is. Thread-safe.
class RunTable {
 public:
  /// Stands for a store, as two stores may have the same key.
  using Owner = const void*;

  explicit RunTable(Budget& budget) : share_(budget, UINT64_MAX) {}
  RunTable();  ///< In the process's budget.

  struct Found {
    std::shared_ptr<Run> run;  ///< It stays in the table for as long as this is held.
    bool is_new = false;
  };
  /// The run that has the first of these blocks, or else a new one for them all. To make room, runs
  /// go until the table is within `most_bytes`. If they cannot, one that is not `needed` is null.
  Found take(Owner owner, Extent blocks, std::uint64_t most_bytes, bool needed);
  /// What the process's budget leaves it just now.
  [[nodiscard]] std::uint64_t limit_bytes();
  /// Never waits.
  Buffer room_for(const Run& run) { return memory_.overdraw(run.blocks.length); }

  void drop_first(Owner owner, const Run& run);
  /// Nobody may hold a run of theirs.
  void clear(Owner owner);

 private:
  using Key = std::tuple<std::uintptr_t, std::string, std::uint64_t>;
  struct Place {
    std::shared_ptr<Run> run;
    std::list<Key>::iterator age;
  };
  using Places = std::map<Key, Place>;

  static Key key_of(Owner owner, const Extent& blocks);
  Places::iterator forget(Places::iterator place);

  // Not the heap, where runs of many sizes, made by many threads, leave ever more holes.
  BufferPool memory_{0};
  std::mutex mutex_;
  Budget::Share share_;
  Places places_;
  std::list<Key> by_age_;
};

}  // namespace railyard::fs
