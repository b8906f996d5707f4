#include "container/ops/stale_files.hpp"

#include <algorithm>
#include <mutex>
#include <ranges>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/ops/compare.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "store/file_system_calls.hpp"

namespace railyard {
namespace {

constexpr std::size_t names_looked_up_at_once = 4096;

// Whether the key is Railyard's own: bookkeeping, or a container's hidden folder.
bool is_railyards(std::string_view key) {
  const std::string_view name = name_in_parent(key);
  return name.starts_with(".railyard") || name.starts_with(incomplete_marker);
}

/// Something in the destination that the restore will not write.
struct Extra {
  ObjectInfo info;
  bool is_from_version = false;
  std::optional<std::vector<std::uint32_t>> first_checksums;
};

class StaleSearch {
 public:
  StaleSearch(const Container& container, const RestoredPart& restored, Store& destination,
              StaleFiles policy)
      : container_(container),
        store_(container.store()),
        restored_(restored),
        destination_(destination),
        policy_(policy),
        index_(store_, restored.tree, &cache_) {}

  std::vector<Inspected> run() {
    for (folders_ = {""}; !folders_.empty(); classify_extras()) {
      for (const std::string& folder : std::exchange(folders_, {})) {
        destination_.list(folder, Listing::folder, [&](const ObjectInfo& info) {
          if (info.key != folder) look_at(info);
          return true;
        });
      }
    }
    std::erase_if(stale_, [&](const Inspected& each) { return kept_.contains(each.key); });
    std::ranges::sort(stale_, std::greater<>(), &Inspected::key);
    return std::move(stale_);
  }

 private:
  void look_at(const ObjectInfo& info) {
    const std::string& key = info.key;
    const bool is_folder = info.type == FileType::folder;
    const bool may_be_included =
        is_folder ? key.starts_with(restored_.stem) || restored_.stem.starts_with(key)
                  : restored_.includes(key);
    if (is_railyards(key) || !may_be_included) return keep(key);
    if (!index_.find(key, false)) {
      extras_.push_back({info});
      if (extras_.size() == names_looked_up_at_once) classify_extras();
    } else if (is_folder) {
      folders_.push_back(key);
    }
  }

  // Marks the folders above `key` as staying, since they will not be empty.
  void keep(std::string_view key) {
    while (!key.empty() && kept_.emplace(key = parent_of(key)).second) {
    }
  }

  void classify_extras() {
    if (extras_.empty()) return;
    // Files from another node's part of the same version are not stale.
    if (restored_.tree != restored_.version.tree) {
      find_in(restored_.version);
      std::erase_if(extras_, [&](Extra& extra) {
        const bool is_current =
            std::exchange(extra.is_from_version, false) && !is_folder_key(extra.info.key);
        if (is_current) keep(extra.info.key);
        return is_current;
      });
    }
    if (FileSystemCalls* const calls = destination_.file_system_calls()) {
      parallel_for(extras_.size(), destination_.traits().concurrency, [&](std::size_t index) {
        Extra& extra = extras_[index];
        const std::string& key = extra.info.key;
        if (calls->has_provenance(key, provenance_of(container_.state().container, key)))
          found(extra, "");
      });
    }
    const std::vector<VersionRecord>& others = other_versions();
    parallel_for(others.size(), concurrency_for(store_.with_targets()), [&](std::size_t index) {
      try {
        find_in(others[index]);
      } catch (const Error& error) {
        // A version whose index is damaged, or has just been removed, identifies no file.
        if (error.kind() != ErrorKind::damaged) throw;
      }
    });
    for (const Extra& extra : std::exchange(extras_, {})) conclude(extra);
  }

  void conclude(const Extra& extra) {
    const ObjectInfo& info = extra.info;
    const bool is_folder = info.type == FileType::folder;
    // A container may lie in a folder whose name a version has too.
    if (!extra.is_from_version ||
        (is_folder && !is_empty_folder(destination_, info.key + std::string(layout::home))))
      return keep(info.key);
    if (is_folder) folders_.push_back(info.key);
    if (policy_ == StaleFiles::remove && restored_.includes(info.key))
      stale_.push_back({info.key, info.fingerprint.size, info.attributes});
  }

  // Newest first, as the folder most likely has a recent one.
  const std::vector<VersionRecord>& other_versions() {
    if (others_) return *others_;
    std::vector<VersionRecord> all;
    container_.read_txn([&](const Record&, Catalogue& catalogue) { all = catalogue.in_use(); });
    std::set<std::string> trees{encode(restored_.version.tree)};
    others_.emplace();
    for (VersionRecord& version : all | std::views::reverse) {
      if (trees.insert(encode(version.tree)).second) others_->push_back(std::move(version));
    }
    return *others_;
  }

  void find_in(const VersionRecord& version) {
    IndexReader index(store_, version.tree, &cache_);
    for (Extra& extra : extras_) {
      if (const std::lock_guard lock(mutex_); extra.is_from_version) continue;
      const ObjectInfo& info = extra.info;
      const auto file = index.find(info.key);
      if (!file || file->entry.type != info.type || file->entry.link_target != info.link_target)
        continue;
      if (info.type == FileType::file && !has_bytes_of(extra, *file, version)) continue;
      if (version.tree == restored_.version.tree) {
        extra.is_from_version = true;
      } else {
        found(extra, version.transfer.name);
      }
    }
  }

  bool has_bytes_of(Extra& extra, const IndexEntry& file, const VersionRecord& version) {
    const ObjectInfo& info = extra.info;
    if (info.fingerprint.size != file.entry.size) return false;
    if (file.entry.size == 0) return true;
    const Sources here{&destination_};
    const Context& context = container_.context();
    std::vector<Segment> segments;
    cut_into_segments({info.key, info.type, info.fingerprint.size, info.attributes},
                      {Extent::of_plain(0, info.key, info.fingerprint)}, true,
                      [&](Segment segment) { segments.push_back(std::move(segment)); });
    Comparison worst = Comparison::same;
    try {
      // Many versions may have a file of this name and size, and the checksums spare fetching them.
      if (checksums_differ(same_range_of(file, segments.front()),
                           first_checksums(extra, segments.front())))
        return false;
      for (const Segment& segment : segments) {
        worst = std::max(
            worst, compare_segment(segment, here, same_range_of(file, segment), store_, context));
        if (worst == Comparison::different) return false;
      }
    } catch (const Error& error) {
      // A file that is being written, or that this user may not read, is not a restored one.
      if (error.kind() == ErrorKind::source_changed || error.kind() == ErrorKind::denied)
        return false;
      throw;
    }
    if (worst == Comparison::same) return true;
    fail(
        ErrorKind::conflict,
        "{} seems to be from version '{}', whose stored copy cannot be read, so it may be the only "
        "one; move it away, or keep it with --merge",
        destination_.url(info.key), version.transfer.name);
  }

  std::vector<std::uint32_t> first_checksums(Extra& extra, const Segment& first) {
    if (const std::lock_guard lock(mutex_); extra.first_checksums) return *extra.first_checksums;
    const Sources here{&destination_};
    auto checksums = SegmentPayload(first, here, true).checksums(container_.context());
    const std::lock_guard lock(mutex_);
    return extra.first_checksums.emplace(std::move(checksums));
  }

  void found(Extra& extra, const std::string& version) {
    if (policy_ == StaleFiles::refuse && extra.info.type != FileType::folder) {
      fail(ErrorKind::conflict,
           "{} is from {} of {}, and version '{}' lacks it; --delete removes such files, and "
           "--merge keeps them",
           destination_.url(extra.info.key),
           version.empty() ? "another version" : fmt::format("version '{}'", version),
           store_.url(""), restored_.version.transfer.name);
    }
    const std::lock_guard lock(mutex_);
    extra.is_from_version = true;
  }

  const Container& container_;
  Store& store_;
  const RestoredPart& restored_;
  Store& destination_;
  StaleFiles policy_;
  ShardCache cache_;
  IndexReader index_;
  std::optional<std::vector<VersionRecord>> others_;
  std::vector<std::string> folders_;  ///< To be listed next.
  std::vector<Extra> extras_;
  std::set<std::string> kept_;  ///< The folders that must stay.
  std::vector<Inspected> stale_;
  std::mutex mutex_;
};

}  // namespace

std::vector<Inspected> find_stale_files(const Container& container, const RestoredPart& restored,
                                        Store& destination, StaleFiles policy) {
  if (policy == StaleFiles::keep) return {};
  return StaleSearch(container, restored, destination, policy).run();
}

}  // namespace railyard
