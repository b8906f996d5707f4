#pragma once

#include <functional>
#include <optional>
#include <string>

#include "container/container.hpp"

// Edits change the newest tree without making a version of it. Their objects and shards belong to
// no transfer: each has an *epoch* in its key, the number of a record from before it was written.
namespace railyard {

struct Extent;

struct EditDestination {
  std::uint64_t epoch = 0;
  Placement placement;
};

std::string edit_object_key(std::uint64_t epoch, Runtime& runtime);
/// Nothing unless it is the key of an edit's object or shard.
std::optional<std::uint64_t> epoch_of(std::string_view key);

/// Writes a GC pin, which asks gc_edits() to keep objects of this epoch and later, for an hour.
void write_gc_pin(Store& store, const std::string& id, std::uint64_t epoch);
void remove_gc_pin(Store& store, const std::string& id);

/// The objects that a commit brings into the tree.
struct NewObjects {
  std::optional<std::uint64_t> min_epoch;
  std::uint64_t stored_bytes = 0;

  void add(const Extent& object, std::uint64_t bytes);
};

/// Makes one attempt to commit edits. Returns false if another writer has appended first. `edit` is
/// given the newest tree, or an empty one, and a writer for its changes.
bool try_to_commit_edits(Container& container, const NewObjects& objects,
                         const std::function<void(VersionRecord&, TreeWriter&)>& edit);
bool is_edit(const Record& record);

/// The stored size of edits' objects that have not been freed, copies and parity included.
std::uint64_t edited_bytes(const Record& record);

/// Throws a FileError with ESTALE, saying that the container has been destroyed.
[[noreturn]] void fail_destroyed(const Store& store);
/// Calls fail_destroyed() if the container's removal has begun.
void refuse_if_destroyed(const Container& container);

/// Call before a version replaces the newest tree. If that tree has been edited, adds it to the
/// catalogue as "edit-SEQUENCE", which is kept for a week.
void auto_snapshot(Record& next, Catalogue& catalogue, const Context& context);

/// Whether a writer should now call gc_edits().
bool is_time_to_gc_edits(const Container& container);

/// Deletes the edits' objects and shards that no tree needs. Unless `at_once`, those that the
/// newest tree had in the last minutes stay, for whoever is still reading them.
void gc_edits(Container& container, bool at_once);

}  // namespace railyard
