#include "container/ops/stored_objects.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "base/hash.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/format/parent_blocks.hpp"
#include "data/extents.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

/// The objects of a transfer that one target lists, kept as an 8-byte hash of each key and size.
class ListedObjects {
 public:
  void add_all(Store& target, const std::vector<std::string>& folders) {
    std::mutex mutex;
    parallel_for(folders.size(), target.traits().concurrency, [&](std::size_t index) {
      target.list(folders[index], Listing::all_names, [&](const ObjectInfo& info) {
        const std::lock_guard lock(mutex);
        if (info.type == FileType::file)
          digests_.push_back(digest(info.key, info.fingerprint.size));
        return true;
      });
    });
    std::ranges::sort(digests_);
  }

  [[nodiscard]] bool has(std::string_view key, std::uint64_t size) const {
    return std::ranges::binary_search(digests_, digest(key, size));
  }

 private:
  static std::uint64_t digest(std::string_view key, std::uint64_t size) {
    return hash128(key, size).low;
  }

  std::deque<std::uint64_t> digests_;
};

bool has_object(Store& target, const Extent& extent) {
  const auto found = target.is_enabled() ? target.stat(extent.key, false) : std::nullopt;
  return found && found->fingerprint.size == extent.fragment_bytes();
}

}  // namespace

std::optional<std::string> find_missing_object(Store& store, const VersionRecord& version) {
  const PendingVersion& transfer = version.transfer;
  const Placement& placement = transfer.placement;
  std::vector<std::string> folders = version.shares;
  if (has_plain_files(placement)) folders.push_back(transfer.folder);
  if (!has_only_plain_files(placement))
    folders.push_back(layout::data_of(version.base.empty() ? transfer.id : version.base));
  const Stores stores = store.with_targets();

  // A listing takes one request for a thousand objects. It may lag, so what it lacks is looked up.
  std::map<std::uint32_t, ListedObjects> listed;
  for (const std::uint32_t number : placement.targets) listed[number];
  parallel_for(placement.targets.size(), concurrency_for(stores), [&](std::size_t index) {
    const std::uint32_t number = placement.targets[index];
    Store& target = target_of(stores, number);
    if (target.is_enabled()) listed.at(number).add_all(target, folders);
  });

  const auto is_on = [&](std::uint32_t number, const Extent& extent) {
    return listed[number].has(extent.key, extent.fragment_bytes()) ||
           has_object(target_of(stores, number), extent);
  };
  try {
    IndexCursor index(store, version.tree);
    while (const auto file = index.next()) {
      for (const Extent& extent : file->extents) {
        for (const std::uint32_t number : extent.targets) {
          if (!is_on(number, extent)) return target_of(stores, number).url(extent.key);
        }
      }
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return location_of(store, version.tree);
  }
  return std::nullopt;
}

void require_readable(const Container& container, const VersionRecord& version,
                      const std::vector<Extent>& extents) {
  const Stores stores = container.store().with_targets();
  const Sources sources = stores;
  // Many extents may lie in one pack, which is looked up once.
  std::map<std::pair<std::string_view, std::vector<std::uint32_t>>, std::size_t> numbers;
  std::vector<const Extent*> objects;
  for (const Extent& extent : extents) {
    if (numbers.try_emplace({extent.key, extent.targets}, objects.size()).second)
      objects.push_back(&extent);
  }
  std::vector<char> is_trusted(objects.size());
  if (!container.is_suspect(version)) {
    parallel_for(objects.size(), concurrency_for(sources), [&](std::size_t at) {
      const auto has_it = [&](std::uint32_t number) {
        return has_object(target_of(stores, number), *objects[at]);
      };
      is_trusted[at] = std::ranges::all_of(objects[at]->targets, has_it) ? 1 : 0;
    });
  }
  parallel_for(extents.size(), concurrency_for(sources), [&](std::size_t at) {
    if (is_trusted[numbers.at({extents[at].key, extents[at].targets})] == 0)
      check_extents({extents[at]}, sources, container.context());
  });
}

void find_shares(Store& store, VersionRecord& version) {
  struct Use {
    std::uint64_t bytes = 0;
    std::uint64_t object_bytes = 0;
  };
  std::map<std::string, Use, std::less<>> uses;
  std::set<std::string> partly_used;
  const std::string own = layout::data_of(version.transfer.id);
  version.shared_bytes = 0;
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    version.shared_bytes += file.entry.size;
    for (const Extent& extent : file.extents) {
      if (extent.key.starts_with(own)) {
        version.shared_bytes -= extent.length;
        continue;
      }
      Use& use = uses[std::string(layout::owner_folder_of(extent.key))];
      if (!is_judged_by_folder(extent, file.entry)) continue;
      use.bytes += extent.length;
      if (extent.length == extent.object.size || partly_used.insert(extent.key).second)
        use.object_bytes += extent.object.size;
    }
  });
  version.shares = version.mostly_dead = {};
  for (const auto& [folder, use] : uses) {
    version.shares.push_back(folder);
    if (2 * use.bytes < use.object_bytes) version.mostly_dead.push_back(folder);
  }
}

}  // namespace railyard
