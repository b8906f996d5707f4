#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/cache.hpp"
#include "io/background.hpp"

namespace railyard::checkpoint {

/// The shelves that one rank looks after: it keeps other jobs from removing those that its job
/// uses, and removes the others in the background, unless another job uses them. Not collective.
class CacheSpace {
 public:
  explicit CacheSpace(const Context& context) : context_(context) {}

  /// Makes the folder if need be. No other job removes it until this one does, or ends.
  void use(const std::string& folder);
  /// For a shelf that this run has not written, or has given up. It goes when its room is needed,
  /// or once a checkpoint of this run supersedes it. Without a dataset it is an unfinished one.
  void inherit(const std::string& folder, std::optional<Dataset> dataset);
  /// Like use(), for a copy of stored files, which goes as an inherited shelf does.
  void use_for_copy(const std::string& folder);
  /// The shelf is not to be removed as an inherited one.
  void spare(const std::string& folder);

  /// Removes the copies, and the inherited shelves below a folder; with "", all.
  void remove_inherited(const std::string& below);
  void remove_copies();
  /// Removes inherited shelves and copies in a cache, the least useful first, until at most `most`
  /// are left. Those of the datasets `in_use` are second copies.
  void trim_inherited(const Cache& cache, std::size_t most, const std::vector<std::string>& in_use);

  void remove(const std::string& folder);
  /// Like remove(), and again later: a thread that is still writing may make the folder anew.
  void abandon(const std::string& folder);
  /// Like remove(), but may leave the parity files to the level's next dataset.
  void recycle(const std::string& folder, std::uint32_t level);
  /// Returns when the space of all that was removed is free, and `next` has those parity files.
  void prepare(const std::string& next, std::uint32_t level);
  /// Returns when the space of all that was removed is free, parity files too.
  void finish();

 private:
  struct Inherited {
    std::string folder;
    std::optional<Dataset> dataset;
    bool is_copy = false;
  };

  /// False if another job uses the shelf, and so is left to remove it.
  bool start_removal(const std::string& folder, void (Shelf::*removal)() const);
  void remove_if(const std::function<bool(const Inherited&)>& is_chosen);
  void await_removals() const;

  const Context& context_;
  std::map<std::string, ShelfLock> locks_;
  std::vector<Inherited> inherited_;
  std::map<std::uint32_t, std::string> stripped_;  ///< By level: a shelf that is only parity files.
  std::shared_future<void> removal_;
  Background remover_;
};

}  // namespace railyard::checkpoint
