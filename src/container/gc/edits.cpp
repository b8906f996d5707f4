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

constexpr std::string_view gc_pin_folder = ".railyard/work/holds/";
constexpr Duration gc_pin_lifetime = std::chrono::hours(1);
constexpr std::string_view edit_operation = "edit";

std::string stem_of(std::string_view kind, std::uint64_t epoch) {
  return fmt::format("{}{}/{}-{}-", layout::edits, epoch / epochs_in_a_folder, kind, epoch);
}

void refuse_if_collected(const NewObjects& objects, const Record& next, const Store& store) {
  if (objects.min_epoch.value_or(~0ULL) >= next.edits.floor) return;
  throw FileError(ErrorKind::conflict,
                  printable(fmt::format(
                      "writes to {} lay uncommitted for so long, with no sign of life, that they "
                      "have been cleared away; connect again, and repeat them",
                      store.url(""))),
                  ESTALE);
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

void write_gc_pin(Store& store, const std::string& id, std::uint64_t epoch) {
  store.put_unsynced(std::string(gc_pin_folder) + id, std::to_string(epoch));
}

void remove_gc_pin(Store& store, const std::string& id) {
  store.remove({std::string(gc_pin_folder) + id});
}

std::uint64_t min_pinned_epoch(const Container& container) {
  Store& store = container.store();
  std::uint64_t min_epoch = ~0ULL;
  store.list(gc_pin_folder, Listing::folder, [&](const ObjectInfo& info) {
    if (Duration(container.context().runtime.wall_time_ns() - info.attributes.modified_ns) >
        gc_pin_lifetime) {
      store.remove({info.key});
    } else if (const auto epoch = parse_unsigned(store.get(info.key).value_or(""))) {
      min_epoch = std::min(min_epoch, *epoch);
    }
    return true;
  });
  return min_epoch;
}

void refuse_if_destroyed(const Container& container) {
  if (!container.is_gone() && !container.state().properties.contains(destroyed_property)) return;
  throw FileError(ErrorKind::not_found,
                  printable(fmt::format("{} has been destroyed; mount it, or connect to it, anew",
                                        container.store().url(""))),
                  ESTALE);
}

void NewObjects::add(const Extent& object, std::uint64_t bytes) {
  min_epoch = std::min(min_epoch.value_or(~0ULL), epoch_of(object.key).value_or(~0ULL));
  stored_bytes += divide_up(bytes, std::max(object.data_cells, 1U)) * object.targets.size();
}

bool try_to_commit_edits(Container& container, const NewObjects& objects,
                         const std::function<std::uint64_t(VersionRecord&, TreeWriter&)>& edit) {
  Runtime& runtime = container.context().runtime;
  int attempts = 0;
  const auto change = [&](Record& next, Catalogue&) {
    refuse_if_destroyed(container);
    if (++attempts > 1) return;
    refuse_if_collected(objects, next, container.store());
    VersionRecord version = to_be_edited(next.newest, runtime);
    TreeWriter shards = edit_shard_writer(container, next);
    const TreeRef before = version.tree;
    add_garbage(next, edit(version, shards));
    if (version.tree == before) return;
    shards.flush();
    next.newest = std::move(version);
    if (next.edits.last_full.time_ns == 0) next.edits.last_full.time_ns = runtime.wall_time_ns();
    next.edits.written_bytes += objects.stored_bytes;
    next.operations.emplace_back(edit_operation);
  };
  try {
    container.write_txn(change);
  } catch (const Error&) {
    if (container.is_gone()) refuse_if_destroyed(container);
    throw;
  }
  return attempts == 1;
}

bool is_edit(const Record& record) {
  return record.operations.size() == 1 && record.operations.front() == edit_operation;
}

}  // namespace railyard
