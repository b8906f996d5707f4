#pragma once

#include <memory>
#include <string>

#include "io/context.hpp"
#include "store/posix/group_access.hpp"
#include "store/store.hpp"

namespace railyard::posix {

/// A folder of any POSIX file system. It needs no hard links, locks or RENAME_NOREPLACE. The root
/// is an absolute path, made on the first write. The context must outlive the store.
std::unique_ptr<Store> open_store(std::string root, const Context& context, SharedWith group = {});

/// Whether the path is, or would be, on a kind of file system that one machine mounts by itself.
bool is_on_local_disk(std::string path);

}  // namespace railyard::posix
