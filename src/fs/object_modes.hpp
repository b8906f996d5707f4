// In a folder, an edit's object is a file that other users might read. So it holds the bytes of one
// file only, and is written for its owner alone. Each commit that brings it in, or that changes who
// can read that file, gives the object the same readers.
#pragma once

#include "fs/tree_overlay.hpp"

namespace railyard::fs {

inline constexpr Attributes new_object_access{.mode = 0400};

/// False where the store decides who reads: in S3, and in a pool that belongs to a group.
bool has_object_modes(Store& store);

/// For a draft that is about to be committed, once these edits have been made on it.
void set_object_modes(Store& store, Draft& draft, const std::vector<Edit>& edits,
                      const Context& context);

}  // namespace railyard::fs
