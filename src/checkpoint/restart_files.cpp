#include "checkpoint/restart_files.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "checkpoint/stream_io.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/copy.hpp"
#include "transfer/extents.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t checked_at_once_bytes = 16 * mib;

struct Assignment {
  bool in_place = false;
  std::vector<std::string> paths;
  std::vector<IndexEntry> files;  ///< Their paths are apart, as an index's rows do not repeat them.
  std::vector<Extent> to_check;

  static void fields(auto& self, auto& codec) {
    codec(self.in_place, self.paths, self.files, self.to_check);
  }
};

bool lies_plainly(const IndexEntry& file, const Reservation& transfer) {
  std::uint64_t covered = 0;
  for (const Extent& extent : file.extents) {
    if (extent.key == transfer.folder + file.entry.path) covered += extent.length;
  }
  return covered == file.entry.size;
}

std::vector<Assignment> assign(Store& store, const VersionRecord& version, Rank ranks,
                               bool bypass) {
  const Reservation& transfer = version.transfer;
  bool in_place = bypass && store.traits().file_system && transfer.placement == Placement{};
  std::vector<Assignment> assignments(ranks);
  std::uint64_t turn = 0;
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    if (file.entry.path.empty()) return;
    in_place = in_place && lies_plainly(file, transfer);
    Assignment& own = assignments[(transfer.dataset.ranks > 0 ? file.rank : turn++) % ranks];
    own.paths.push_back(file.entry.path);
    own.files.push_back(file);
  });
  if (!in_place) return assignments;

  for (Assignment& own : assignments) {
    own.in_place = true;
    for (const IndexEntry& file : std::exchange(own.files, {})) {
      for (std::uint64_t at = 0; at < file.entry.size; at += checked_at_once_bytes) {
        std::ranges::move(slice_extents(file.extents, at, at + checked_at_once_bytes),
                          std::back_inserter(assignments[turn++ % ranks].to_check));
      }
    }
  }
  return assignments;
}

}  // namespace

std::unique_ptr<RestartFiles> RestartFiles::cached(const Dataset& dataset, const Level& level,
                                                   Rank rank, std::optional<VersionRecord> version,
                                                   Visit& visit) {
  const Shelf shelf(level.cache.folder_of(dataset), visit.context());
  std::unique_ptr<RestartFiles> files(new RestartFiles(shelf.folder() + '/' + Shelf::files, visit));
  make_folders(files->folder_);
  for (const Piece& piece : shelf.manifest(dataset, rank).value_or(Manifest{}).share.pieces) {
    files->own_paths_.push_back(piece.entry.path);
  }
  files->version_ = std::move(version);
  return files;
}

std::unique_ptr<RestartFiles> RestartFiles::stored(Peers& peers, const VersionRecord& version,
                                                   const Level& level, const std::string& shelf,
                                                   Visit& visit) {
  auto own = peers.deal<Assignment>([&] {
    return assign(visit.container().store(), version, peers.size(), level.options.bypass);
  });
  std::unique_ptr<RestartFiles> files(new RestartFiles(shelf + '/' + Shelf::files, visit));
  files->version_ = version;
  files->in_place_ = own.in_place;
  files->lacks_files_ = !own.in_place;
  peers.together([&] {
    Store& store = visit.container().store();
    if (own.in_place) {
      files->folder_ = store.locate(version.transfer.folder).append("/");
      files->folder_.resize(files->folder_.find_last_not_of('/') + 2);
      parallel_for(own.to_check.size(), store.traits().width, [&](std::size_t index) {
        check_extents({own.to_check[index]}, {&store}, visit.context());
      });
      return;
    }
    for (std::size_t index = 0; index < own.files.size(); ++index)
      own.files[index].entry.path = own.paths[index];
    files->fetch([&](const auto& take) { std::ranges::for_each(own.files, take); }, false);
  });
  files->own_paths_ = std::move(own.paths);
  return files;
}

std::unique_ptr<RestartFiles> RestartFiles::plain(const std::string& prefix,
                                                  const std::string& folder, Visit& visit) {
  std::unique_ptr<RestartFiles> files(new RestartFiles(prefix + '/', visit));
  files->plain_folder_ = folder + '/';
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

  Context& context = visit_.context();
  const Sources sources = visit_.container().store().with_targets();
  const auto destination = posix::open_store(std::string(without_slash(folder_)), context);
  Plan plan(any_remote(sources), context.tally);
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

std::optional<std::string> RestartFiles::find(const std::string& path) {
  if (!version_ || (!in_place_ && is_here(path)))
    return is_here(path) ? std::optional(folder_ + path) : std::nullopt;
  if (!index_) index_.emplace(visit_.container().store(), version_->tree);
  const auto file = index_->find(path);
  if (!file) return std::nullopt;
  if (!in_place_) fetch([&](const auto& take) { take(*file); }, true);
  return folder_ + path;
}

std::optional<std::string> RestartFiles::complete(const std::string& base_name) {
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
    scan_index(visit_.container().store(), version_->tree,
               [&](const IndexEntry& file) { consider(file.entry.path); });
  } else if (paths.empty()) {
    posix::open_store(std::string(without_slash(folder_)), visit_.context())
        ->list(plain_folder_, Listing::tree,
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
  const auto completed = base_name.empty() ? std::nullopt : complete(base_name);
  return completed ? find(*completed) : std::nullopt;
}

std::string RestartFiles::folder() {
  const std::lock_guard lock(mutex_);
  if (lacks_files_) {
    fetch(
        [&](const auto& take) {
          scan_index(visit_.container().store(), version_.value().tree, take);
        },
        true);
  }
  lacks_files_ = false;
  return std::string(without_slash(folder_));
}

}  // namespace railyard::checkpoint
