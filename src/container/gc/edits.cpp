// To collect the garbage that edits have left behind:
//
//   1. Append a record, the GC start. A writer that takes a GC pin from now on reads that record,
//      and so uses a later epoch.
//   2. List the pins. The watermark is the minimum of their epochs and of the GC start: this one
//      with `at_once`, and otherwise the previous one.
//   3. Append the watermark. No later commit may add an object whose epoch is below it.
//   4. Delete what is below the watermark, and reachable from no tree of that record.
//
// A pin only keeps a slow writer's commit from failing. It is step 3 that keeps the trees whole.
// The stored names are "holds/" for pins, "edits.mark" for the start, "edits.floor" for the
// watermark.

#include "container/gc/edits.hpp"

#include <algorithm>
#include <cerrno>
#include <unordered_set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "container/ops/history.hpp"
#include "railyard/file_system.hpp"

namespace railyard {
namespace {

constexpr std::string_view gc_pin_folder = ".railyard/work/holds/";
constexpr std::uint64_t epochs_in_a_folder = 1024;
constexpr Duration gc_pin_lifetime = std::chrono::hours(1);
constexpr Duration edit_gc_interval = std::chrono::minutes(10);
constexpr Duration auto_snapshot_retention = std::chrono::days(7);
constexpr std::size_t objects_removed_at_once = 1000;

constexpr const char* gc_watermark_property = "edits.floor";
constexpr const char* gc_start_property = "edits.mark";
constexpr const char* gc_start_time_property = "edits.marked_ns";
constexpr const char* written_property = "edits.written";
constexpr const char* freed_property = "edits.freed";
constexpr std::string_view edit_operation = "edit";

std::string stem_of(std::string_view kind, std::uint64_t epoch) {
  return fmt::format("{}{}/{}-{}-", layout::edits, epoch / epochs_in_a_folder, kind, epoch);
}

std::uint64_t with_redundancy(const Extent& extent, std::uint64_t bytes) {
  return divide_up(bytes, std::max(extent.data_cells, 1U)) * extent.targets.size();
}

void record_gc_start(Record& next, Runtime& runtime) {
  next.properties[gc_start_property] = std::to_string(next.number);
  next.properties[gc_start_time_property] = std::to_string(runtime.wall_time_ns());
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

/// The edits' keys that are reachable from some trees, as hashes. A collision only keeps garbage.
class LiveSet {
 public:
  explicit LiveSet(Store& store) : store_(store) {}

  [[nodiscard]] bool has(const std::string& key) const {
    return hashes_.contains(std::hash<std::string>()(key));
  }

  [[nodiscard]] std::uint64_t stored_bytes() const { return stored_bytes_; }

  void add(const ShardRef& shard, std::optional<std::uint32_t> level = std::nullopt) {
    // A shard that a save wrote cannot refer to anything of an edit, so it is skipped.
    if (!epoch_of(shard.key) || !shards_.insert(shard.key).second) return;
    hashes_.insert(std::hash<std::string>()(shard.key));
    TreeReader tree(store_, shard);
    const auto loaded = tree.load(shard, level);
    for (const Row& row : loaded->rows) {
      if (loaded->level > 0) {
        add(tree.child_of(row), loaded->level - 1);
        continue;
      }
      for (const Extent& extent : extents_in(row, store_.url(shard.key))) {
        if (epoch_of(extent.key) && hashes_.insert(std::hash<std::string>()(extent.key)).second)
          stored_bytes_ += with_redundancy(extent, extent.object.size);
      }
    }
  }

 private:
  Store& store_;
  std::unordered_set<std::string> shards_;
  std::unordered_set<std::size_t> hashes_;
  std::uint64_t stored_bytes_ = 0;
};

void remove_unreachable(Store& store, std::uint64_t gc_watermark, const LiveSet& live) {
  for (const std::string& folder : folders_in(store, layout::edits)) {
    const std::uint64_t first =
        parse_unsigned(name_in_parent(folder)).value_or(gc_watermark) * epochs_in_a_folder;
    if (first >= gc_watermark) continue;
    std::vector<std::string> garbage;
    store.list(folder, Listing::folder, [&](const ObjectInfo& info) {
      if (epoch_of(info.key).value_or(gc_watermark) < gc_watermark && !live.has(info.key))
        garbage.push_back(info.key);
      if (garbage.size() == objects_removed_at_once) store.remove(std::exchange(garbage, {}));
      return true;
    });
    store.remove(garbage);
    if (first + epochs_in_a_folder <= gc_watermark) remove_if_empty(store, folder);
  }
}

}  // namespace

std::string edit_object_key(std::uint64_t epoch, Runtime& runtime) {
  return stem_of("object", epoch) + runtime.random_id();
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

void fail_destroyed(const Store& store) {
  throw FileError(ErrorKind::not_found,
                  printable(fmt::format("{} has been destroyed; mount it, or connect to it, anew",
                                        store.url(""))),
                  ESTALE);
}

void refuse_if_destroyed(const Container& container) {
  if (container.state().properties.contains(destroyed_property)) fail_destroyed(container.store());
}

void NewObjects::add(const Extent& object, std::uint64_t bytes) {
  min_epoch = std::min(min_epoch.value_or(~0ULL), epoch_of(object.key).value_or(~0ULL));
  stored_bytes += with_redundancy(object, bytes);
}

bool try_to_commit_edits(Container& container, const NewObjects& objects,
                         const std::function<void(VersionRecord&, TreeWriter&)>& edit) {
  Runtime& runtime = container.context().runtime;
  int attempts = 0;
  container.write_txn([&](Record& next, Catalogue&) {
    refuse_if_destroyed(container);
    if (++attempts > 1) return;
    if (objects.min_epoch &&
        *objects.min_epoch < number_in(next, gc_watermark_property).value_or(0)) {
      throw FileError(ErrorKind::conflict,
                      printable(fmt::format(
                          "writes to {} lay uncommitted for so long, with no sign of life, that "
                          "they have been cleared away; connect again, and repeat them",
                          container.store().url(""))),
                      ESTALE);
    }
    VersionRecord version = next.newest.value_or(VersionRecord{{.folder = "edits/"}});
    TreeWriter shards(container.store(), stem_of("tree", next.number), runtime);
    const ShardRef before = version.tree;
    edit(version, shards);
    if (version.tree == before) return;
    shards.flush();

    PendingVersion& transfer = version.transfer;
    if (!is_edited_head(version)) transfer.name += edited_suffix;
    // An edited tree keeps its version's sequence, so that a save which began later replaces it. A
    // snapshot's sequence says nothing about the age of its tree, and is dropped.
    if (transfer.kind == snapshot_kind) transfer.sequence = 0;
    transfer.kind = edit_kind;
    transfer.origin = transfer.id = runtime.random_id();
    transfer.nodes = 0;
    transfer.dataset = {};
    version.node_trees = {};
    version.committed_ns = runtime.wall_time_ns();
    next.newest = version;
    if (!next.properties.contains(gc_start_property)) record_gc_start(next, runtime);
    next.properties[written_property] =
        std::to_string(number_in(next, written_property).value_or(0) + objects.stored_bytes);
    next.operations.emplace_back(edit_operation);
  });
  return attempts == 1;
}

bool is_edit(const Record& record) {
  return record.operations.size() == 1 && record.operations.front() == edit_operation;
}

std::uint64_t edited_bytes(const Record& record) {
  const std::uint64_t written = number_in(record, written_property).value_or(0);
  return written - std::min(written, number_in(record, freed_property).value_or(0));
}

void auto_snapshot(Record& next, Catalogue& catalogue, const Context& context) {
  if (!next.newest || !is_edited_head(*next.newest)) return;
  VersionRecord edited = *next.newest;
  do {
    edited.transfer.sequence = ++next.last_sequence;
    edited.transfer.name = fmt::format("edit-{}", edited.transfer.sequence);
  } while (catalogue.by_name(edited.transfer.name));
  edited.transfer.begun_ns = context.runtime.wall_time_ns();
  catalogue.add(edited);
  next.operations.push_back("set aside " + edited.transfer.name);
  context.notify(fmt::format("the newest tree had been edited; it is kept for a week, as '{}'",
                             edited.transfer.name));
}

bool is_time_to_gc_edits(const Container& container) {
  const auto gc_start_ns =
      static_cast<std::int64_t>(number_in(container.state(), gc_start_time_property).value_or(0));
  return gc_start_ns != 0 &&
         Duration(container.context().runtime.wall_time_ns() - gc_start_ns) > edit_gc_interval;
}

void gc_edits(Container& container, bool at_once) {
  Store& store = container.store();
  Runtime& runtime = container.context().runtime;
  if (!container.open() || (!container.state().properties.contains(gc_start_property) &&
                            is_empty_folder(store, layout::edits)))
    return;
  std::optional<std::uint64_t> gc_watermark;
  container.write_txn([&](Record& next, Catalogue&) {
    gc_watermark.reset();
    if (next.properties.contains(destroyed_property)) return;
    if (!at_once && !is_time_to_gc_edits(container)) return;
    gc_watermark = at_once ? next.number : number_in(next, gc_start_property).value_or(0);
    record_gc_start(next, runtime);
    next.operations.emplace_back("mark");
  });
  if (!gc_watermark) return;
  const auto then = read_record(store, *gc_watermark).value_or(Record{}).newest;
  gc_watermark = std::min(*gc_watermark, min_pinned_epoch(container));

  mark_deleted(container, [&](std::vector<VersionRecord>& versions, const Record&) {
    std::erase_if(versions, [&](const VersionRecord& version) {
      return version.transfer.kind != edit_kind ||
             Duration(runtime.wall_time_ns() - version.transfer.begun_ns) < auto_snapshot_retention;
    });
  });
  container.write_txn([&](Record& next, Catalogue&) {
    refuse_if_destroyed(container);
    if (*gc_watermark <= number_in(next, gc_watermark_property).value_or(0)) return;
    next.properties[gc_watermark_property] = std::to_string(*gc_watermark);
    next.operations.emplace_back("free edits");
  });
  container.sync_head();

  std::optional<LiveSet> live;
  std::uint64_t freed_bytes = 0;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    live.emplace(store);
    for (const VersionRecord& version : catalogue.in_use()) live->add(version.tree);
    const std::uint64_t written = number_in(record, written_property).value_or(0);
    freed_bytes = written - std::min(written, live->stored_bytes());
  });
  try {
    if (then) live.value().add(then->tree);
  } catch (const Error& error) {
    // A prune may have freed that older tree already.
    if (error.kind() != ErrorKind::damaged) throw;
  }
  for (Store* target : store.with_targets()) {
    if (target->is_enabled()) remove_unreachable(*target, *gc_watermark, live.value());
  }
  container.write_txn([&](Record& next, Catalogue&) {
    refuse_if_destroyed(container);
    if (freed_bytes <= number_in(next, freed_property).value_or(0)) return;
    next.properties[freed_property] = std::to_string(freed_bytes);
    next.operations.emplace_back("count edits");
  });
}

}  // namespace railyard
