#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/cache.hpp"
#include "io/task_group.hpp"

namespace railyard::checkpoint {

/// Locks and removes the dataset folders in the caches that one rank manages. Folders that the job
/// uses are locked against other jobs. Removal runs in the background, and skips folders that
/// another job has locked. Not collective.
class CacheSpace {
 public:
  explicit CacheSpace(const Context& context) : context_(context) {}

  /// Creates the folder if it is missing, and locks it until this job removes it or ends.
  void use(const std::string& folder);
  /// Registers an *inherited* folder: one that this run has not written, or has given up. It is
  /// removed when its space is needed, or once a checkpoint of this run supersedes it. `dataset` is
  /// empty for a folder that was never completed.
  void inherit(const std::string& folder, std::optional<Dataset> dataset);
  /// Like use(), for a restart's copy of stored files. The copy is removed like an inherited
  /// folder.
  void use_for_copy(const std::string& folder);
  /// Takes the folder off the inherited list, so that it is not removed automatically.
  void retain(const std::string& folder);

  /// Removes all restart copies, and the inherited folders whose paths start with `below`.
  void remove_inherited(const std::string& below);
  void remove_copies();
  /// Removes a cache's inherited folders and restart copies, the least useful first, until at most
  /// `max_count` are left. `in_use` has the ids of datasets that the job holds in other folders;
  /// their inherited folders are duplicates, and count as least useful.
  void trim_inherited(const Cache& cache, std::size_t max_count,
                      const std::vector<std::string>& in_use);

  /// Removes a cache's inherited datasets that `dataset` supersedes, the oldest first, until at
  /// most `max_count` of them are left.
  void trim_older(const Cache& cache, std::size_t max_count, const Dataset& dataset);

  void remove(const std::string& folder);
  /// Like remove(), but also registers the folder as inherited, because a thread that is still
  /// writing may create it again.
  void abandon(const std::string& folder);
  /// Like remove(), but may leave the parity files, and with `keeps_files` the others too, for the
  /// level's next dataset to overwrite.
  void recycle(const std::string& folder, std::uint32_t level, bool keeps_files);
  /// Waits for pending removals, and then moves the level's recycled files into `next`.
  void prepare(const std::string& next, std::uint32_t level);
  /// Removes any recycled files, and waits for all pending removals.
  void finish();

 private:
  struct Inherited {
    std::string folder;
    std::optional<Dataset> dataset;
    bool is_copy = false;
  };

  /// Returns false, and removes nothing, if another job has locked the folder.
  bool start_removal(const std::string& folder, void (CachedDataset::*removal)() const);
  void remove_if(const std::function<bool(const Inherited&)>& is_chosen);
  void await_removals();

  const Context& context_;
  std::map<std::string, CachedDatasetLock> locks_;
  std::vector<Inherited> inherited_;
  /// For each level, a dataset folder that is kept only to be overwritten.
  std::map<std::uint32_t, std::string> recycled_;
  std::shared_future<void> removal_;
  std::stop_source end_of_delay_;
  TaskGroup remover_;
};

}  // namespace railyard::checkpoint
