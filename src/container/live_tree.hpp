// The live tree, which a record holds as `newest`, is the newest version plus the users' edits.
#pragma once

#include <optional>

#include "container/container.hpp"
#include "container/format/index.hpp"

namespace railyard {

/// Why another version becomes the newest.
enum class Succession : std::uint8_t {
  save,      ///< Its files displace edited ones.
  rollback,  ///< The same, but the two trees may have files in common.
  fallback   ///< The old one is removed or repaired. Nobody asked for its files, so edits win.
};

/// Makes `version` the newest, or none, and carries the edited entries of the old live tree over.
/// Those that it displaces are added to the catalogue, as a version of the kind `edit`.
void set_newest(const Container& container, Record& next, Catalogue& catalogue,
                std::optional<VersionRecord> version, Succession succession);

/// The live tree that an edit of `newest` begins with.
VersionRecord to_be_edited(const std::optional<VersionRecord>& newest, Runtime& runtime);

/// Notes that the version's tree takes an entry whose objects other transfers may have written.
void add_shares(VersionRecord& version, const IndexEntry& file);

/// An edited file that a later version has displaced, as it was then.
std::optional<IndexEntry> find_displaced(const Container& container, const std::string& path,
                                         FileId id);

}  // namespace railyard
