// Edits change the live tree without making a version of it. Their objects and shards belong to no
// transfer: each has an *epoch* in its key, the number of a record from before it was written.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "container/container.hpp"
#include "container/gc/pins.hpp"

namespace railyard {

struct Extent;

std::string edit_object_key(std::uint64_t epoch, Runtime& runtime);

/// Writes the shards of an edited tree for the record `next`.
TreeWriter edit_shard_writer(const Container& container, const Record& next);

/// Nothing unless it is the key of an edit's object or shard.
std::optional<std::uint64_t> epoch_of(std::string_view key);

/// The keys of edits lie in folders that each span so many epochs.
inline constexpr std::uint64_t epochs_in_a_folder = 1024;

/// The objects that a commit brings into the tree.
struct NewObjects {
  Epochs epochs;
  std::uint64_t stored_bytes = 0;

  void add(const Extent& object, std::uint64_t bytes);
};

/// Makes one attempt to commit edits. Returns false if another writer has appended first. `edit` is
/// given the live tree, or an empty one, and a writer for its changes. It returns how many objects
/// it leaves as garbage, and may add to `objects` any that it writes.
bool try_to_commit_edits(Container& container, const NewObjects& objects,
                         const std::function<std::uint64_t(VersionRecord&, TreeWriter&)>& edit);

/// The same for a change of the file locks, which returns whether it needs a record.
bool try_to_change_locks(Container& container, const std::function<bool(LockTable&)>& change);

/// Whether a connection has appended the record, for edits or locks. Such may come without a pause.
bool is_edit(const Record& record);

/// Throws a FileError with ESTALE if the container has gone, or its removal has begun.
void refuse_if_destroyed(const Container& container);

}  // namespace railyard
