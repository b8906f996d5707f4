#include "container/gc/edits.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "container/format/layout.hpp"
#include "container/live_tree.hpp"
#include "data/segment.hpp"
#include "railyard/file_system.hpp"

namespace railyard {
namespace {

constexpr std::string_view edit_operation = "edit";
constexpr std::string_view lock_operation = "lock";

std::string stem_of(std::string_view kind, std::uint64_t epoch) {
  return fmt::format("{}{}/{}-{}-", layout::edits, epoch / epochs_in_a_folder, kind, epoch);
}

void refuse_if_collected(const NewObjects& objects, const Record& next, const Store& store) {
  const auto is_admitted = [&](std::uint64_t epoch) { return next.edits.admits(epoch); };
  if (std::ranges::all_of(objects.epochs, is_admitted)) return;
  throw FileError(ErrorKind::conflict,
                  printable(fmt::format(
                      "writes to {} lay uncommitted for so long, with no sign of life, that they "
                      "have been cleared away; connect again, and repeat them",
                      store.url(""))),
                  ESTALE);
}

bool try_once(Container& container, const Log::Change& change) {
  int attempts = 0;
  try {
    container.write_txn([&](Record& next, Catalogue&) {
      refuse_if_destroyed(container);
      if (++attempts == 1) change(next);
    });
  } catch (const Error&) {
    if (container.is_gone()) refuse_if_destroyed(container);
    throw;
  }
  return attempts == 1;
}

}  // namespace

std::string edit_object_key(std::uint64_t epoch, Runtime& runtime) {
  return stem_of("object", epoch) + runtime.random_id();
}

TreeWriter edit_shard_writer(const Container& container, const Record& next) {
  return {container.store(), stem_of("tree", next.number), container.context().runtime};
}

std::optional<std::uint64_t> epoch_of(std::string_view key) {
  if (!key.starts_with(layout::edits)) return std::nullopt;
  const auto pieces = split(name_in_parent(key), '-');
  return pieces.size() == 3 && (pieces[0] == "object" || pieces[0] == "tree")
             ? parse_unsigned(pieces[1])
             : std::nullopt;
}

void refuse_if_destroyed(const Container& container) {
  if (!container.is_gone() && !container.state().properties.contains(destroyed_property)) return;
  throw FileError(ErrorKind::not_found,
                  printable(fmt::format("{} has been destroyed; mount it, or connect to it, anew",
                                        container.store().url(""))),
                  ESTALE);
}

void NewObjects::add(const Extent& object, std::uint64_t bytes) {
  if (const auto epoch = epoch_of(object.key)) epochs.insert(*epoch);
  stored_bytes += divide_up(bytes, std::max(object.data_cells, 1U)) * object.targets.size();
}

bool try_to_commit_edits(Container& container, const NewObjects& objects,
                         const std::function<std::uint64_t(VersionRecord&, TreeWriter&)>& edit) {
  Runtime& runtime = container.context().runtime;
  return try_once(container, [&](Record& next) {
    VersionRecord version = to_be_edited(next.newest, runtime);
    TreeWriter shards = edit_shard_writer(container, next);
    const TreeRef before = version.tree;
    add_garbage(next, edit(version, shards));
    refuse_if_collected(objects, next, container.store());
    if (version.tree == before) return;
    shards.flush();
    next.newest = std::move(version);
    if (next.edits.last_full.time_ns == 0) next.edits.last_full.time_ns = runtime.wall_time_ns();
    next.edits.written_bytes += objects.stored_bytes;
    next.operations.emplace_back(edit_operation);
  });
}

bool try_to_change_locks(Container& container, const std::function<bool(LockTable&)>& change) {
  return try_once(container, [&](Record& next) {
    if (change(next.locks)) next.operations.emplace_back(lock_operation);
  });
}

bool is_edit(const Record& record) {
  return record.operations.size() == 1 && (record.operations.front() == edit_operation ||
                                           record.operations.front() == lock_operation);
}

}  // namespace railyard
