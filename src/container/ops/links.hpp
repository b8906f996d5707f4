#pragma once

#include "container/container.hpp"
#include "container/gc/live_set.hpp"

// In a container that is a folder, a dataset's files lie in a hidden folder, and the paths that the
// application named are links to them: hard ones, or else symbolic. No version depends on a link.
namespace railyard {

bool has_links(const VersionRecord& version);

/// Records that the version's links are still to be made. Call it before the commit. make_links()
/// removes the marker, so it stays only if the process is killed between the two.
/// `is_routed` says that the application named each path, and so asked to overwrite what was there.
void mark_links_pending(Store& store, const VersionRecord& version, bool is_routed);
bool are_links_pending(Store& store, const VersionRecord& version);

/// Makes the links at the application's paths. Replaces links to older versions. Replaces any other
/// file only if the application routed its path, and has not written to it since. Never touches the
/// folder of a saved version. Idempotent.
void make_links(const Container& container, const VersionRecord& version);

/// Call before a version of only plain files is dropped. Makes the links that are still due, or
/// throws if its files cannot be left at the application's paths. A path whose link the application
/// has deleted stays empty.
void leave_at_named_paths(const Container& container, const VersionRecord& version);

/// Call before any other version is dropped. Writes its files, checked and durably, to the
/// application's paths below `folder`. A file that was written later stays. An older one is
/// replaced if it is a link to a version, or if the application routes its paths; otherwise this
/// throws.
void restore_to_named_paths(const Container& container, const VersionRecord& version,
                            const std::string& folder, bool is_routed, Context& context);

/// Removes the links that still lead to the version's files, and folders that this empties. If the
/// version leaves its files, each link becomes the file instead, which its owner may write again.
void remove_links(Store& store, const VersionRecord& version, const IsLive& is_live);

}  // namespace railyard
