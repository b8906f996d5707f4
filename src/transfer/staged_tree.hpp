#pragma once

#include <set>
#include <string>
#include <vector>

#include "transfer/plan.hpp"

namespace railyard {

/// Where a plan's files lie in a folder until all have arrived. Each is in a hidden folder, inside
/// the deepest folder above it that exists already. So no rename crosses a mount point or a quota,
/// and a new folder takes one rename, however much is in it.
class StagedTree {
 public:
  /// `name` is the hidden folders'. `existing` is in byte order, has the root, and must outlive
  /// this. The store must be a real folder.
  StagedTree(Store& store, std::string name, const std::vector<std::string>& existing)
      : store_(store), name_(std::move(name)), existing_(existing) {}

  [[nodiscard]] bool exists(std::string_view folder) const;
  /// The folder that has the hidden folder of this path.
  [[nodiscard]] std::string_view base_of(std::string_view path) const;
  [[nodiscard]] std::string key_of(std::string_view path) const;

  /// For before the first write: notes where the hidden folders will be, for remove_staged_tree().
  void begin(std::string_view mark);
  /// Throws StartOver if a file of the plan has gone.
  void require_all(const Plan& plan) const;
  /// Gives all the files their names, durably. Throws StartOver if one has gone.
  void rename_all(const Plan& plan);
  /// Removes the hidden folders in these existing ones.
  void remove_in(const std::set<std::string>& folders);

 private:
  void require_present(const std::vector<Entry>& entries, bool staged) const;

  Store& store_;
  std::string name_;
  const std::vector<std::string>& existing_;
};

/// Removes what a StagedTree of this name has left, whatever its plan was.
void remove_staged_tree(Store& store, std::string_view name);

/// The tree's name, if a key in the root is one of its hidden folder or of its note.
std::string_view staged_tree_of(std::string_view key);

}  // namespace railyard
