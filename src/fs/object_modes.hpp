// In a POSIX store, an edit's object is a file that other users might read. So it holds the bytes
// of one file only, and is created readable by its owner alone. A commit that adds the object, or
// that changes who can read its file, gives the object the same readers as the file.
#pragma once

#include "fs/tree_overlay.hpp"

namespace railyard::fs {

inline constexpr Attributes new_object_access{.mode = 0400};

/// Whether objects need modes of their own. False where the store decides who reads: in S3, and in
/// a pool that belongs to a group.
bool has_object_modes(Store& store);

/// Sets the modes of the objects that these mutations affect. Call it after applying them to
/// `overlay`, and before committing.
void set_object_modes(Store& store, TreeOverlay& overlay, const std::vector<Mutation>& mutations,
                      const Context& context);

}  // namespace railyard::fs
