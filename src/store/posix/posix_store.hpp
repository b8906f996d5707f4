#pragma once

#include <memory>
#include <string>

#include "io/context.hpp"
#include "store/posix/group_access.hpp"
#include "store/store.hpp"

namespace railyard::posix {

/// Opens a folder of any POSIX file system as a store. It needs no hard links, locks or
/// RENAME_NOREPLACE. The root is an absolute path, made on the first write. The context must
/// outlive the store.
std::unique_ptr<Store> open_store(std::string root, const Context& context, SharedWith group = {});

/// Whether the path, or else its nearest existing parent, is on a local file system.
bool is_on_local_disk(std::string path);

}  // namespace railyard::posix
