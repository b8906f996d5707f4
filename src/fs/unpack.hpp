#pragma once

#include "fs/tree_overlay.hpp"
#include "fs/uploader.hpp"

namespace railyard::fs {

/// An edited file outlives its version, and would keep a whole pack of other files' bytes alive.
/// So this copies what the mutations' files have in versions' packs to objects of their own, and
/// returns the writes that put those in place. Call it after applying `mutations` to `overlay`.
std::vector<Mutation> copy_out_of_packs(Store& store, const TreeOverlay& overlay,
                                        const std::vector<Mutation>& mutations, Staging& staging,
                                        Uploader& uploader);

}  // namespace railyard::fs
