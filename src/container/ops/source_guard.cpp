#include "container/ops/source_guard.hpp"

#include <optional>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/opened_container.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

void check_version_folder(const Container& container, const Location& top, bool is_whole) {
  const std::string folder = top.name() + '/';
  const auto refuse = [&](std::string_view cause, const std::string& name) {
    fail(ErrorKind::invalid, "will not read {}, as {}; use railyard restore {} --name {}",
         top.text(), cause, top.parent().text(), name);
  };
  for (const PendingVersion& open : container.transfers()) {
    if (open.folder == folder) refuse("its save has not finished", open.name);
  }
  const auto named = container.find(top.name());
  const bool is_named = named && named->transfer.folder == folder;
  for (const VersionRecord& version : is_named ? std::vector{*named} : container.versions()) {
    const PendingVersion& transfer = version.transfer;
    if (transfer.folder != folder) continue;
    if (named && !is_named) refuse("it is of an earlier version of that name", top.name());
    if (is_whole && !has_only_plain_files(transfer.placement))
      refuse("not all files of its version lie in it", transfer.name);
  }
}

}  // namespace

void refuse_misleading_source(EngineHandle& engine, const Location& folder, bool is_whole) {
  std::vector<Location> tops;
  for (Location top = folder; !top.is_root(); top = top.parent()) tops.push_back(top);
  parallel_for(tops.size(), folder.bucket ? tops.size() : 1, [&](std::size_t index) {
    std::optional<OpenedContainer> parent;
    try {
      if (!engine.open(tops[index].parent())->stat(layout::hint, false)) return;
      parent.emplace(engine, tops[index].parent());
    } catch (const Error& error) {
      // Whoever rescues files from a damaged container needs the copy.
      if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::unavailable) throw;
      return;
    }
    try {
      if (parent->exists) check_version_folder(parent->container, tops[index], is_whole);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
    }
  });
}

}  // namespace railyard
