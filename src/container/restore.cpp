#include "container/restore.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/index.hpp"
#include "transfer/copy.hpp"
#include "transfer/planner.hpp"

namespace railyard {
namespace {

bool matches(std::string_view glob, std::string_view path) {
  if (glob.starts_with("./")) glob.remove_prefix(2);
  const std::string pattern(without_slash(glob));
  const std::string name(without_slash(path));
  return ::fnmatch(pattern.c_str(), name.c_str(), FNM_LEADING_DIR) == 0;
}

}  // namespace

void restore_version(Store& store, const VersionRecord& version,
                     const std::vector<std::string>& globs, Store& destination, Context& context) {
  const std::string& folder = version.transfer.folder;
  Plan plan(any_remote({&store, &destination}), context.tally);
  Planner planner(plan, &destination, context);

  std::vector<Entry> unwanted_folders;
  bool found = false;
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    const Entry& entry = file.entry;
    std::erase_if(unwanted_folders,
                  [&](const Entry& above) { return !entry.path.starts_with(above.path); });
    if (!globs.empty() &&
        std::ranges::none_of(globs, [&](const auto& glob) { return matches(glob, entry.path); })) {
      if (entry.type == FileType::folder) unwanted_folders.push_back(entry);
      return;
    }
    for (const Entry& above : std::exchange(unwanted_folders, {})) {
      planner.add(above, {}, store, folder + above.path);
    }
    planner.add(entry, file.extents, store, folder + entry.path);
    found = true;
  });
  if (!found && !globs.empty()) {
    fail(ErrorKind::not_found, "nothing in version '{}' of {} matches {}; check --include",
         version.transfer.name, store.locate(""), join(globs, " or "));
  }
  planner.close();
  // Ranks that each restore their own files into one folder must not take each other for stale.
  copy_plainly(plan, {&store}, store.locate("") + '\0' + join(globs, "\n"), destination, context);
}

}  // namespace railyard
