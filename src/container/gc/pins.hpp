// A pin asks the collector to spare a writer's objects that no tree refers to. It lasts an hour
// unless it is written again.
#pragma once

#include <set>
#include <string>

#include "container/container.hpp"

namespace railyard {

using Epochs = std::set<std::uint64_t>;

struct Pin {
  std::uint64_t from = ~0ULL;  ///< It covers this epoch and all later ones.
  Epochs older;                ///< And these, so that one slow file holds up nothing else.

  [[nodiscard]] bool covers(std::uint64_t epoch) const {
    return epoch >= from || older.contains(epoch);
  }
};

/// Has `all` cover what a stored pin does, as far as its text is well formed.
void add_pin(Pin& all, std::string_view text);

void write_gc_pin(Store& store, const std::string& id, const Pin& pin);
void remove_gc_pin(Store& store, const std::string& id);

/// Tells the ledger that a writer has left objects that no record knows of.
void record_abandoned_uploads(Container& container);

/// Whether a pin, or a writer's temporary file, is so old that its writer counts as dead.
bool has_expired(const ObjectInfo& file, const Runtime& runtime);

/// What all pins cover together. Removes those that have expired, as abandoned uploads.
Pin read_gc_pins(Container& container);
/// Only removes them, and reads none.
void remove_expired_gc_pins(Container& container);

/// Whether any writer, alive or dead, has a pin.
bool has_gc_pins(Store& store);

}  // namespace railyard
