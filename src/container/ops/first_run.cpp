#include "container/ops/first_run.hpp"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <set>

#include "base/error.hpp"
#include "base/mount_table.hpp"
#include "base/path.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/tombstone.hpp"

namespace railyard {
namespace {

// Whether a container has been here. A crew's rendezvous and a staged first record do not count:
// both precede the log, and are all that a failed or killed first save leaves.
bool has_remains(Store& store) {
  const std::string staged_record = std::string(layout::log) + ".new-";
  const std::string rendezvous_prefix = std::string(layout::work) + "crew-";
  bool begun = false;
  bool other = false;
  store.list_unsorted(layout::home, Listing::all_names, [&](const ObjectInfo& info) {
    if (info.key.starts_with(staged_record) || info.key.starts_with(rendezvous_prefix)) {
      begun = true;
    } else {
      other = info.key != layout::log && info.key != layout::work;
    }
    return !other;
  });
  return other || (!begun && store.stat(layout::home, false));
}

// A destroyed container may leave a tombstone, and another process may just have made a new log.
bool has_log_without_versions(Store& store) {
  const auto number = highest_record_number(store);
  const auto record = number ? read_record(store, *number) : std::nullopt;
  if (!record || !record->newest) return record.has_value();
  fail(ErrorKind::unavailable, "{} has got a version just now; run the same command again",
       store.url(""));
}

}  // namespace

// An unmounted file system leaves an empty mount point, in which all below looks absent.
void require_parent(Store& store) {
  namespace fs = std::filesystem;
  if (store.file_system_calls() == nullptr) return;
  const std::string path = store.url("");
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_empty(path, error)) return;
  const bool dangles = fs::is_symlink(path, error) && !fs::exists(path, error);
  const fs::path needed = dangles ? fs::read_symlink(path, error) : fs::path(path).parent_path();
  if (dangles || !fs::is_directory(needed, error)) {
    // The caller's own access to the location will report a folder that may not be entered.
    if (error == std::errc::permission_denied) return;
    fail(ErrorKind::not_found,
         "cannot tell whether {} has a checkpoint, as {} is missing; mount its file system or, for "
         "a first run, make that folder",
         path, needed.native());
  }
  const std::set<std::string> mounted = mount_points_above(path);
  for (const std::string& wanted : mount_points_above(path, "/etc/fstab")) {
    if (mounted.lower_bound(wanted) != mounted.end()) continue;
    fail(
        ErrorKind::not_found,
        "cannot tell whether {} has a checkpoint, as {} is in /etc/fstab but not mounted; mount it",
        path, wanted);
  }
}

void require_all_targets(Store& store) {
  for (Store* target : store.with_targets()) {
    if (target->is_enabled()) continue;
    fail(ErrorKind::unavailable,
         "cannot tell what {} holds while its target {} is away; bring that back, or give it up "
         "with railyard verify --repair --replace-target",
         store.url(""), target->url(""));
  }
}

void require_first_run(Store& store, OtherFiles other_files, std::string_view own_folder) {
  require_parent(store);
  require_all_targets(store);
  if (has_remains(store)) {
    if (has_log_without_versions(store)) return;
    fail(ErrorKind::damaged,
         "{} has no log, but a container has been there; bring back the records in {}, or remove "
         "that folder to start from nothing",
         store.url(""), store.url(layout::home));
  }
  if (other_files == OtherFiles::allowed) return;
  store.list_unsorted("", Listing::folder, [&](const ObjectInfo& info) {
    if (info.key == layout::home || info.key == "lost+found/" ||
        without_slash(info.key) == own_folder)
      return true;
    if (has_log_without_versions(store)) return false;
    fail(ErrorKind::damaged,
         "{} has no log, but has {}, which may be left from a checkpoint; check the location or, "
         "for a first run, make the container with railyard cont create",
         store.url(""), without_slash(info.key));
  });
}

bool has_held_versions(const Container& container,
                       const std::function<bool(const PendingVersion&)>& counts) {
  bool held = false;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    const std::uint64_t earlier = number_in(record, destroyed_through_property).value_or(0);
    const bool has_now =
        counts ? std::ranges::any_of(catalogue.versions(), counts, &VersionRecord::transfer)
               : record.newest.has_value();
    held = !is_tombstone(record) &&
           (has_now || record.properties.contains(recovered_property) ||
            std::ranges::any_of(catalogue.removed(), [&](const PendingVersion& version) {
              return version.sequence > earlier && (!counts || counts(version));
            }));
  });
  return held;
}

}  // namespace railyard
