#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "checkpoint/dataset.hpp"
#include "io/context.hpp"

namespace railyard::checkpoint {

/// A shared flock that tells other jobs and scavengers that a live job uses a cached dataset. On a
/// file system without locks, is_held() is always false.
class CachedDatasetLock {
 public:
  static constexpr const char* key = "lock";

  /// Creates the folder if it is missing.
  explicit CachedDatasetLock(const std::string& folder);
  CachedDatasetLock(const CachedDatasetLock&) = delete;
  ~CachedDatasetLock();

  static bool is_held(const std::string& folder);

 private:
  Descriptor file_;
};

/// The folder of one attempt at a dataset, in one cache.
class CachedDataset {
 public:
  static constexpr const char* files = "files/";
  static constexpr const char* writing_key = "writing";

  /// The context must outlive it.
  CachedDataset(std::string folder, const Context& context);

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string files_folder() const { return folder_ + '/' + files; }
  /// Has the files that take_recycled() has moved here.
  [[nodiscard]] std::string recycled_files_folder() const { return folder_ + "/recycled/"; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] Store& store() const { return *store_; }
  static std::string parity_key(Rank rank, std::uint32_t set);

  /// Call these before and after the application writes. end_writing() throws if the folder was
  /// removed in between, even if the application has created it again.
  void begin_writing() const;
  void end_writing() const;

  void put(const Manifest& manifest) const;
  /// The ranks that have a manifest in this cache, in ascending order.
  [[nodiscard]] std::vector<Rank> ranks() const;
  /// Returns nothing if the rank's manifest is absent, damaged, or from another attempt.
  [[nodiscard]] std::optional<Manifest> manifest(const Dataset& dataset, Rank rank) const;
  /// Verify a rank's files, or a parity file, against the recorded sizes and checksums. Both throw
  /// ErrorKind::damaged, naming the file.
  void check(const RankFiles& rank_files) const;
  void check(const Membership& membership) const;

  /// Durably writes the completion marker. Call it once all ranks have written their manifests.
  void mark_complete(const Dataset& dataset) const;
  /// Reads the completion marker. Returns nothing if it is absent or invalid.
  [[nodiscard]] std::optional<Dataset> dataset() const;

  [[nodiscard]] bool has_completion_marker() const;
  /// Records that the caches will each be marked complete without waiting for the others. If this
  /// one then has no marker, the dataset has never been protected.
  void mark_unprotected() const;
  [[nodiscard]] bool has_never_been_protected() const;

  /// Records the paths that a checkpoint has at its completion, below `files`.
  void put_listing(const std::vector<std::string>& paths) const;
  /// Call before an application reads the checkpoint, as it may add files of its own.
  void remove_listing() const;
  /// Throws ErrorKind::damaged if an unsaved checkpoint has a file that its listing lacks, which
  /// shows that its job died before it had finished writing.
  void require_nothing_added() const;
  /// Records that the application named each of the dataset's paths; see mark_links_pending().
  void mark_routed() const;
  [[nodiscard]] bool is_marked_routed() const;

  /// Leaves a hint that the container has the dataset. A scavenger that is given another container
  /// reads it; see Cache::find_unsaved_for_others().
  void mark_saved() const;
  [[nodiscard]] bool is_marked_saved() const;

  /// Deletes the markers, so that the folder stops counting as a dataset at once. The files stay
  /// until remove().
  void invalidate() const;
  void remove() const;
  /// Like remove(), but leaves the parity files for take_recycled().
  void recycle_parity() const;
  /// Moves here the files and parity files that an invalidated dataset still has, to be
  /// overwritten. In tmpfs, overwriting costs half as much as allocating new pages.
  void take_recycled(const CachedDataset& recycled) const;
  /// Removes those of the files that nobody has moved into the dataset.
  void remove_recycled_files() const;

 private:
  void note(const char* key) const;

  std::string folder_;
  const Context& context_;
  std::shared_ptr<Store> store_;
};

/// The cached datasets of one user and one container, below a cache base folder.
class Cache {
 public:
  struct Found {
    std::string folder;
    std::uint64_t number = 0;
    std::optional<Dataset> dataset;
    /// The folder was completed, but its marker cannot be read.
    bool is_damaged = false;
    bool is_unprotected = false;  ///< See CachedDataset::mark_unprotected().

    /// It holds stored files that a job has fetched for a restart.
    [[nodiscard]] bool is_copy() const { return number == 0 && !dataset; }
    [[nodiscard]] std::string attempt() const { return folder.substr(folder.rfind('-') + 1); }
  };

  Cache(const std::string& base, std::string_view container);
  /// This user's caches, for all containers.
  static std::vector<Cache> all_below(const std::string& base, const Context& context);
  /// The users who have caches below the same base.
  [[nodiscard]] std::vector<std::uint32_t> users() const;

  /// Creates the cache, private to the user. Returns its id, which is the same for all ranks that
  /// share the cache.
  [[nodiscard]] std::string prepare(const Context& context) const;
  [[nodiscard]] const std::string& folder() const { return folder_; }
  /// Empty for one of all_below() that has no note of it.
  [[nodiscard]] const std::string& container() const { return container_; }
  [[nodiscard]] bool is_in_shared_memory() const;
  [[nodiscard]] std::string folder_of(const Dataset& dataset) const;
  /// Lists every dataset folder, complete or not.
  [[nodiscard]] std::vector<Found> list_datasets(const Context& context) const;
  /// Finds a dataset that this user has cached for another container, and that is not marked saved.
  /// Checkpoints that a later one supersedes do not count.
  [[nodiscard]] std::optional<Found> find_unsaved_for_others(const Context& context) const;
  /// Finds another user's cache below the same base that visibly has datasets for this container.
  /// If this user has never run a job for the container here, any other user's cache counts.
  [[nodiscard]] std::optional<std::string> find_other_users() const;

 private:
  [[nodiscard]] bool has_own_home() const;
  void require_own() const;

  std::string container_;
  std::string base_;
  std::string home_;
  std::string folder_;
};

}  // namespace railyard::checkpoint
