#include "container/first_run.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/path.hpp"
#include "container/catalogue.hpp"
#include "container/layout.hpp"
#include "container/vacancy.hpp"

namespace railyard {
namespace {

// An unmounted file system leaves an empty mount point, in which all below looks absent.
void require_parent(Store& store) {
  if (store.file_system_calls() == nullptr) return;
  const std::string parent = std::filesystem::path(store.locate("")).parent_path();
  std::error_code error;
  if (std::filesystem::is_directory(parent, error)) return;
  fail(ErrorKind::not_found,
       "cannot tell whether {} has a checkpoint, as {} is missing; mount its file system or, for "
       "a first run, make that folder",
       store.locate(""), parent);
}

// A crew meets, and the first record is staged, before there is a log. A first save that failed or
// was killed leaves only these.
bool has_remains(Store& store) {
  const std::string staged_record = std::string(layout::log) + ".new-";
  const std::string meeting = std::string(layout::work) + "crew-";
  bool begun = false;
  bool other = false;
  store.list(layout::home, Listing::all_names, [&](const ObjectInfo& info) {
    if (info.key.starts_with(staged_record) || info.key.starts_with(meeting)) {
      begun = true;
    } else {
      other = info.key != layout::log && info.key != layout::work;
    }
    return !other;
  });
  return other || (!begun && store.stat(layout::home, false));
}

// A destroyed container may leave a vacant log, and another process may just have made a new one.
bool has_log_without_versions(Store& store) {
  const auto number = highest_record_number(store);
  const auto record = number ? read_record(store, *number) : std::nullopt;
  if (!record || !record->newest) return record.has_value();
  fail(ErrorKind::unavailable, "{} has got a version just now; run the same command again",
       store.locate(""));
}

}  // namespace

void require_all_targets(Store& store) {
  for (Store* target : store.with_targets()) {
    if (target->is_enabled()) continue;
    fail(ErrorKind::unavailable,
         "cannot tell what {} holds while its target {} is away; bring that back, or give it up "
         "with railyard verify --repair --replace-target",
         store.locate(""), target->locate(""));
  }
}

void require_first_run(Store& store, OtherFiles other_files) {
  require_parent(store);
  require_all_targets(store);
  if (has_remains(store)) {
    if (has_log_without_versions(store)) return;
    fail(ErrorKind::damaged,
         "{} has no log, but a container has been there; bring back the records in {}, or remove "
         "that folder to start from nothing",
         store.locate(""), store.locate(layout::home));
  }
  if (other_files == OtherFiles::allowed) return;
  store.list("", Listing::folder, [&](const ObjectInfo& info) {
    if (info.key == layout::home || info.key == "lost+found/") return true;
    if (has_log_without_versions(store)) return false;
    fail(ErrorKind::damaged,
         "{} has no log, but has {}, which may be left from a checkpoint; check the location or, "
         "for a first run, make the container with railyard cont create",
         store.locate(""), without_slash(info.key));
  });
}

bool has_held_versions(const Container& container,
                       const std::function<bool(const Reservation&)>& counts) {
  bool held = false;
  container.consult([&](const Record& record, Catalogue& catalogue) {
    const std::uint64_t earlier = number_in(record, destroyed_through_property).value_or(0);
    const bool has_now =
        counts ? std::ranges::any_of(catalogue.versions(), counts, &VersionRecord::transfer)
               : record.newest.has_value();
    held = !is_vacant(record) && (has_now || catalogue.has_removed([&](const Reservation& version) {
      return version.sequence > earlier && (!counts || counts(version));
    }));
  });
  return held;
}

}  // namespace railyard
