#include "checkpoint/restart_files.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "base/error.hpp"
#include "checkpoint/mapped_files.hpp"
#include "checkpoint/stream_io.hpp"
#include "container/ops/unshare.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/copy.hpp"

namespace railyard::checkpoint {
namespace {

// Far below the number of mappings that Linux allows a process.
constexpr std::size_t max_mapped_files = 4096;

struct Assignment {
  std::vector<std::string> paths;
  /// An encoded IndexEntry omits its path, so `paths` carries those.
  std::vector<IndexEntry> files;

  static void fields(auto& self, auto& codec) { codec(self.paths, self.files); }
};

std::vector<Assignment> assign(Store& store, const VersionRecord& version, Rank ranks) {
  const PendingVersion& transfer = version.transfer;
  std::vector<Assignment> assignments(ranks);
  std::uint64_t turn = 0;
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    if (file.entry.path.empty()) return;
    Assignment& own = assignments[(transfer.dataset.ranks > 0 ? file.rank : turn++) % ranks];
    own.paths.push_back(file.entry.path);
    own.files.push_back(file);
  });
  return assignments;
}

Assignment scatter_files(Collectives& peers, const VersionRecord& version,
                         ContainerHandle& handle) {
  return peers.scatter<Assignment>([&] {
    std::vector<Assignment> assignments;
    handle.read(version, [&](Store& store) { assignments = assign(store, version, peers.size()); });
    return assignments;
  });
}

}  // namespace

std::unique_ptr<RestartFiles> RestartFiles::cached(const Dataset& dataset, const Level& level,
                                                   Rank rank, std::optional<VersionRecord> version,
                                                   ContainerHandle& handle) {
  const CachedDataset dataset_folder(level.cache.folder_of(dataset), handle.context());
  std::unique_ptr<RestartFiles> files(new RestartFiles(dataset_folder.files_folder(), handle));
  make_folders(files->folder_);
  dataset_folder.remove_listing();
  for (const FileRange& range :
       dataset_folder.manifest(dataset, rank).value_or(Manifest{}).share.pieces) {
    files->own_paths_.push_back(range.entry.path);
  }
  files->version_ = std::move(version);
  return files;
}

std::unique_ptr<RestartFiles> RestartFiles::stored(Collectives& peers, const VersionRecord& version,
                                                   const std::string& dataset_folder,
                                                   ContainerHandle& handle,
                                                   const Sharing& sharing) {
  Assignment own = scatter_files(peers, version, handle);
  for (std::size_t index = 0; index < own.files.size(); ++index)
    own.files[index].entry.path = own.paths[index];
  std::unique_ptr<RestartFiles> files(
      new RestartFiles(dataset_folder + '/' + CachedDataset::files, handle));
  files->version_ = version;
  files->lacks_files_ = true;
  if (sharing.reader != nullptr) {
    std::vector<Entry> wanted;
    const auto want = [&](const IndexEntry& file) { wanted.push_back(file.entry); };
    peers.run_all([&] {
      if (!sharing.needs_all) std::ranges::for_each(own.files, want);
      if (sharing.needs_all && sharing.manages_cache)
        files->read_version([&](Store& store) { scan_index(store, version.tree, want); });
    });
    files->fetch_together(peers, *sharing.reader, std::move(wanted));
  }
  peers.run_all([&] {
    files->read_version([&](Store&) {
      files->fetch([&](const auto& take) { std::ranges::for_each(own.files, take); }, false);
    });
  });
  files->own_paths_ = std::move(own.paths);
  return files;
}

std::unique_ptr<RestartFiles> RestartFiles::copied(Collectives& peers, const VersionRecord& version,
                                                   const std::string& dataset_folder,
                                                   ContainerHandle& handle) {
  std::unique_ptr<RestartFiles> files(
      new RestartFiles(dataset_folder + '/' + CachedDataset::files, handle));
  files->own_paths_ = scatter_files(peers, version, handle).paths;
  return files;
}

std::unique_ptr<RestartFiles> RestartFiles::plain(const std::string& prefix,
                                                  const std::string& folder,
                                                  ContainerHandle& handle) {
  std::unique_ptr<RestartFiles> files(new RestartFiles(prefix + '/', handle));
  files->plain_folder_ = folder;
  return files;
}

bool RestartFiles::is_here(const std::string& path) const {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(folder_ + path, error));
}

void RestartFiles::fetch(
    const std::function<void(const std::function<void(const IndexEntry&)>&)>& files, bool alone) {
  make_folders(folder_);
  // Ranks that share the cache often want the same file. Without the lock they only fetch it twice.
  const Descriptor lock(
      alone ? ::open((folder_ + "../fetching").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1);
  if (lock) ::flock(lock.get(), LOCK_EX);

  Context& context = handle_.context();
  const Sources sources = handle_.container().store().with_targets();
  const auto destination = posix::open_store(std::string(without_slash(folder_)), context);
  Plan plan(any_remote(sources), context.counters);
  files([&](const IndexEntry& file) {
    if (is_here(file.entry.path)) return;
    Entry entry = file.entry;
    if (entry.type == FileType::folder) entry.attributes = {};
    plan.add(entry, file.extents);
  });
  plan.close();
  if (plan.segment_count() > 0)
    copy_plainly(plan, sources, context.runtime.random_id(), *destination, context);
  context.buffers.trim();
}

// Leaves links, and files that have no bytes or have holes, to fetch(). No rank looks for a file
// before this has returned, and after a failure the folder is given up.
void RestartFiles::fetch_together(Collectives& peers, SharedReader& reader,
                                  std::vector<Entry> files) {
  std::erase_if(files, [](const Entry& file) {
    return file.type != FileType::file || file.size == 0 || file.attributes.sparse;
  });
  for (std::span<const Entry> left = files; !peers.all(left.empty());) {
    const auto batch = left.first(std::min(left.size(), max_mapped_files));
    left = left.subspan(batch.size());
    std::deque<Mapping> mappings;
    std::vector<ReadRange> ranges;
    peers.run_all([&] {
      for (const Entry& file : batch)
        ranges.push_back(
            {file.path, 0, mappings.emplace_back(folder_ + file.path, file.size).bytes});
    });
    reader.read(ranges);
    mappings.clear();
    peers.run_all([&] {
      for (const Entry& file : batch) set_mode_and_time(folder_ + file.path, file.attributes);
    });
  }
}

void RestartFiles::read_version(const std::function<void(Store&)>& read) {
  try {
    handle_.read(version_.value(), read);
  } catch (const Error& error) {
    // Only damage is a reason to go back to an older checkpoint.
    if (error.kind() != ErrorKind::damaged) outage_ = error;
    throw;
  }
}

void RestartFiles::require_no_outage() {
  const std::lock_guard lock(mutex_);
  if (outage_) throw Error(*outage_);
}

std::optional<std::string> RestartFiles::find(const std::string& path) {
  if (version_ && !is_here(path)) {
    read_version([&](Store& store) {
      if (!index_) index_.emplace(store, version_.value().tree);
      if (const auto file = index_->find(path)) fetch([&](const auto& take) { take(*file); }, true);
    });
  }
  if (!is_here(path)) return std::nullopt;
  if (plain_folder_) unshare_from_version(folder_ + path);
  return folder_ + path;
}

std::optional<std::string> RestartFiles::find_by_base_name(const std::string& base_name) {
  std::vector<std::string> paths;
  const auto consider = [&](const std::string& path) {
    if (!is_folder_key(path) && name_in_parent(path) == base_name &&
        (paths.empty() || paths.back() != path)) {
      paths.push_back(path);
    }
    return true;
  };
  std::ranges::for_each(own_paths_, consider);
  if (paths.empty() && version_) {
    read_version([&](Store& store) {
      scan_index(store, version_.value().tree,
                 [&](const IndexEntry& file) { consider(file.entry.path); });
    });
  } else if (paths.empty()) {
    // The folders below the prefix hold other checkpoints.
    posix::open_store(std::string(without_slash(folder_)), handle_.context())
        ->list(plain_folder_.value_or(""), plain_folder_ == "" ? Listing::folder : Listing::tree,
               [&](const ObjectInfo& info) { return consider(info.key); });
  }
  if (paths.size() > 1) {
    fail(ErrorKind::invalid, "both {} and {} are called {}; name the file by its path", paths[0],
         paths[1], base_name);
  }
  return paths.empty() ? std::nullopt : std::optional(paths.front());
}

std::optional<std::string> RestartFiles::find(const std::optional<std::string>& path,
                                              const std::string& base_name) {
  const std::lock_guard lock(mutex_);
  if (auto found = path ? find(*path) : std::nullopt) return found;
  const auto completed = base_name.empty() ? std::nullopt : find_by_base_name(base_name);
  return completed ? find(*completed) : std::nullopt;
}

std::string RestartFiles::folder() {
  const std::lock_guard lock(mutex_);
  if (lacks_files_) {
    read_version([&](Store& store) {
      fetch([&](const auto& take) { scan_index(store, version_.value().tree, take); }, true);
    });
  }
  lacks_files_ = false;
  return std::string(without_slash(folder_));
}

}  // namespace railyard::checkpoint
