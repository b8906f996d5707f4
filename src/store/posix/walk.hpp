#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "io/context.hpp"
#include "store/file_system_calls.hpp"
#include "store/posix/folder_tree.hpp"
#include "store/store.hpp"

namespace railyard::posix {

Fingerprint fingerprint_of(const struct stat& status);

/// Converts a stat result. Returns nothing for a socket, a FIFO or a device. A link's target is
/// read from `name` in `folder`.
std::optional<ObjectInfo> describe(const FolderTree& tree, std::string_view key,
                                   const struct stat& status, int folder, const char* name);

/// Throws ErrorKind::invalid for a source file whose size says nothing of its bytes, which would
/// otherwise be copied as empty.
void require_sound_size(const struct stat& status, const std::string& path);

/// Calls `visit(name, d_type)` for all in a folder, in no order. `path` is for errors.
void read_folder(Descriptor folder, std::string_view path,
                 const std::function<void(std::string_view, unsigned char)>& visit);

/// Implements Store::list(). Holds the names of one folder at each level, and one descriptor in
/// all.
void walk(const FolderTree& tree, const Context& context, std::string_view folder, Listing listing,
          const Store::Visitor& visit, const WalkRules& rules = {});

}  // namespace railyard::posix
