#include "container/ops/source_guard.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/opened_container.hpp"

namespace railyard {
namespace {

// Empty if the folder is no version's, or holds the whole of the version that has its name.
std::string_view what_is_amiss(const Container& container, const std::string& name) {
  const std::string folder = name + '/';
  if (const auto version = container.find(name)) {
    if (!has_only_plain_files(version->transfer.placement))
      return "not all files of that version lie in it";
    const auto is_there = [&](const VersionRecord& other) {
      return other.transfer.folder == folder;
    };
    if (!is_there(*version) && std::ranges::any_of(container.versions(), is_there))
      return "it is of an earlier version of that name";
  }
  return std::ranges::count(container.transfers(), folder, &PendingVersion::folder) > 0
             ? "its save has not finished"
             : "";
}

}  // namespace

void refuse_misleading_source(EngineHandle& engine, const Location& folder) {
  if (folder.is_root()) return;
  std::string_view amiss;
  try {
    if (!engine.open(folder.parent())->stat(layout::hint, false)) return;
    const OpenedContainer parent(engine, folder.parent());
    if (parent.exists) amiss = what_is_amiss(parent.container, folder.name());
  } catch (const Error& error) {
    // Whoever rescues files from a damaged container needs the copy.
    if (error.kind() == ErrorKind::cancelled) throw;
  }
  if (amiss.empty()) return;
  fail(ErrorKind::invalid,
       "will not take {} for a version, as {}; use railyard restore {} --name {}", folder.text(),
       amiss, folder.parent().text(), folder.name());
}

}  // namespace railyard
