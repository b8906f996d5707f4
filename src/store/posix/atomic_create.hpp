#pragma once

#include <cstdint>
#include <string_view>

#include "io/context.hpp"
#include "store/posix/folder_tree.hpp"

namespace railyard::posix {

enum class Durability : std::uint8_t { synced, unsynced };

/// Implements Store::create() and FileSystemCalls::create_unsynced().
bool create_if_absent(FolderTree& tree, std::string_view key, std::string_view bytes,
                      Durability durability, const Context& context);

}  // namespace railyard::posix
