#include "container/ops/history.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/object_class.hpp"
#include "container/live_tree.hpp"
#include "container/ops/links.hpp"

namespace railyard {
namespace {

constexpr const char* spared_property = "keep.spared_through";

// A new version that shares the tree of `version`. Callers look `version` up in the record that
// `next` follows, so its data cannot have been freed.
VersionRecord share_tree(VersionRecord version, std::string_view kind, Record& next,
                         Runtime& runtime) {
  PendingVersion& transfer = version.transfer;
  transfer.made_from = transfer.name;
  transfer.plan = transfer.id;
  transfer.original.reset();
  transfer.id = runtime.random_id();
  const bool is_suspect = transfer.sequence <= next.unshareable_through;
  transfer.sequence = ++next.last_sequence;
  if (is_suspect && next.unshareable_through > 0) next.unshareable_through = transfer.sequence;
  transfer.kind = kind;
  transfer.origin = transfer.id;
  transfer.crew.clear();
  transfer.begun_ns = version.committed_ns = runtime.wall_time_ns();
  return version;
}

// Looks in the record that `next` follows. An empty name is the live tree.
VersionRecord require_in(const Container& container, const Record& next, Catalogue& catalogue,
                         const std::string& name) {
  if (next.newest && (name.empty() || name == next.newest->transfer.name)) return *next.newest;
  auto version = catalogue.by_name(name);
  if (!version) container.fail_no_version(name);
  // As a checkpoint, those few files would count against `keep`, and displace a whole one.
  if (version->transfer.kind == edit_kind && version->edits != Edits::partly_marked) {
    fail(ErrorKind::invalid,
         "'{}' has only the edited files that a version displaced; read them with restore --name",
         name);
  }
  return std::move(*version);
}

// Whether the live tree is, or rests on, a version that is going.
bool loses_its_version(const VersionRecord& live, const std::vector<VersionRecord>& all,
                       const std::set<std::uint64_t>& going) {
  // Without all its marks, an edited tree cannot be told from the version that it rests on.
  if (is_edited_head(live) && live.edits == Edits::partly_marked) return false;
  if (live.transfer.sequence > 0 || live.base.empty())
    return going.contains(live.transfer.sequence);
  // Edits that rest on a snapshot have no sequence.
  return std::ranges::none_of(all, [&](const VersionRecord& version) {
    return version.base == live.base && !going.contains(version.transfer.sequence);
  });
}

void remove_version(const VersionRecord& version, Record& next, Catalogue& catalogue) {
  catalogue.mark_deleted(version);
  if (version.edits != Edits::none) add_garbage(next, 1);
}

}  // namespace

VersionRecord snapshot(Container& container, const std::string& name, const std::string& from,
                       bool replace) {
  if (name.empty()) fail(ErrorKind::invalid, "a snapshot needs a name");
  check_version_name(name);
  VersionRecord made;
  bool again = false;
  container.write_txn([&](Record& next, Catalogue& catalogue) {
    const VersionRecord source = require_in(container, next, catalogue, from);
    const auto holder = catalogue.by_name(name);
    const bool holds_snapshot = holder && holder->transfer.kind == snapshot_kind;
    // An identical snapshot counts as success, so that a rerun settles an unknown outcome.
    again = holds_snapshot &&
            (holder->transfer.plan == source.transfer.id || holder->tree == source.tree);
    if (again) return void(made = *holder);
    if (holder && !(holds_snapshot && replace)) {
      fail(ErrorKind::conflict, "{} has a {} named '{}' already; use another name{}",
           container.store().url(""), holds_snapshot ? "snapshot" : "version", name,
           holds_snapshot ? ", or --replace" : "");
    }
    made = share_tree(source, snapshot_kind, next, container.context().runtime);
    made.transfer.name = name;
    if (holder) remove_version(*holder, next, catalogue);
    catalogue.add(made);
    if (holder && next.newest && next.newest->transfer.id == holder->transfer.id)
      set_newest(container, next, catalogue, made, Succession::fallback);
    next.operations.push_back("snapshot " + name);
  });
  if (again) container.sync_head();
  return made;
}

VersionRecord roll_back(Container& container, const std::string& name) {
  VersionRecord made;
  container.write_txn([&](Record& next, Catalogue& catalogue) {
    const VersionRecord source = require_in(container, next, catalogue, name);
    do {
      made = share_tree(source, checkpoint_kind, next, container.context().runtime);
      made.transfer.name = fmt::format("rollback-{}", made.transfer.sequence);
    } while (catalogue.by_name(made.transfer.name));
    catalogue.add(made);
    set_newest(container, next, catalogue, made, Succession::rollback);
    next.operations.push_back("rollback " + name);
  });
  best_effort(container.context(), "point the application's paths at it",
              [&] { make_links(container, made); });
  return made;
}

VersionFilter beyond_newest_checkpoints(std::uint64_t kept) {
  return [kept](std::vector<VersionRecord>& versions, const Record& record) {
    const std::uint64_t spared_through = number_in(record, spared_property).value_or(0);
    std::vector<VersionRecord> going;
    std::uint64_t newer = 0;
    std::uint64_t newer_with_bytes = 0;
    for (VersionRecord& version : versions | std::views::reverse) {
      const PendingVersion& transfer = version.transfer;
      if (transfer.kind != checkpoint_kind || transfer.sequence <= spared_through) continue;
      const bool goes = (transfer.bytes > 0 ? newer_with_bytes++ : newer) >= kept;
      ++newer;
      if (goes) going.push_back(std::move(version));
    }
    versions.assign(going.rbegin(), going.rend());
  };
}

VersionFilter named(std::string name) {
  return [name = std::move(name)](std::vector<VersionRecord>& versions, const Record&) {
    std::erase_if(versions,
                  [&](const VersionRecord& version) { return version.transfer.name != name; });
  };
}

void spare_from_keep(Container& container) {
  container.write_txn([](Record& next, Catalogue& catalogue) {
    const std::vector<VersionRecord> versions = catalogue.versions();
    const std::uint64_t last = versions.empty() ? 0 : versions.back().transfer.sequence;
    if (last <= number_in(next, spared_property).value_or(0)) return;
    next.properties[spared_property] = std::to_string(last);
    next.operations.emplace_back("spare");
  });
}

std::vector<VersionRecord> mark_deleted(Container& container, const VersionFilter& filter) {
  std::vector<VersionRecord> chosen;
  container.write_txn([&](Record& next, Catalogue& catalogue) {
    const std::vector<VersionRecord> all = catalogue.versions();
    filter(chosen = all, next);
    std::set<std::uint64_t> going;
    for (const VersionRecord& version : chosen) {
      remove_version(version, next, catalogue);
      going.insert(version.transfer.sequence);
    }
    if (chosen.empty()) return;
    next.operations.push_back(chosen.size() == 1 ? "remove " + chosen.front().transfer.name
                                                 : fmt::format("remove {} versions", going.size()));
    if (!next.newest || !loses_its_version(*next.newest, all, going)) return;
    std::optional<VersionRecord> newest;
    for (const VersionRecord& version : all) {
      if (going.contains(version.transfer.sequence) || version.transfer.kind == edit_kind) continue;
      if (!newest || is_newer(version, *newest)) newest = version;
    }
    set_newest(container, next, catalogue, newest, Succession::fallback);
  });
  return chosen;
}

void read_unless_removed(const Container& container, const VersionRecord& version,
                         const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    // The container is opened again from nothing, since even the log may have gone.
    Container now(container.store(), container.context());
    const auto holder = now.open() ? now.find(version.transfer.name) : std::nullopt;
    if (!holder || holder->transfer.id != version.transfer.id) fail_removed(container, version);
    // Without a pool no target can come back, so the original error stands.
    if (container.store().with_targets().size() > 1 &&
        !is_usable(version.transfer.placement, container.store()))
      throw_error(ErrorKind::unavailable, error.what());
    now.report_damage();
    throw;
  }
}

void fail_removed(const Container& container, const VersionRecord& version) {
  throw VersionRemoved(
      ErrorKind::not_found,
      printable(fmt::format("version '{}' of {} was removed while it was read; choose another",
                            version.transfer.name, container.store().url(""))));
}

}  // namespace railyard
