#pragma once

#include <set>
#include <string>
#include <vector>

#include "transfer/plan.hpp"

namespace railyard {

/// Where a plan's files are kept until all have been written. Each is in a hidden folder, inside
/// the deepest folder above it that exists already. So no rename crosses a mount point or a quota,
/// and a new folder takes one rename, however much is in it.
class StagedTree {
 public:
  /// `name` is the name of each hidden folder. `existing` lists the folders that exist, in byte
  /// order and including the root, and must outlive this object. The store must be a real folder.
  StagedTree(Store& store, std::string name, const std::vector<std::string>& existing)
      : store_(store), name_(std::move(name)), existing_(existing) {}

  [[nodiscard]] bool exists(std::string_view folder) const;
  /// The existing folder whose hidden folder holds this path.
  [[nodiscard]] std::string_view base_of(std::string_view path) const;
  [[nodiscard]] std::string key_of(std::string_view path) const;

  /// Call before the first write. Stores a list of the folders that may get a hidden folder, for
  /// remove_staged_tree().
  void begin(std::string_view transfer_id);
  /// Throws TransferStateLost if a staged file of the plan is missing.
  void require_all(const Plan& plan) const;
  /// Renames all files into place, durably. Throws TransferStateLost if one is missing.
  void rename_all(const Plan& plan);
  /// Removes the hidden folder from each of these existing folders.
  void remove_in(const std::set<std::string>& folders);

 private:
  void require_present(const std::vector<Entry>& entries, bool staged) const;

  Store& store_;
  std::string name_;
  const std::vector<std::string>& existing_;
};

/// Removes what a StagedTree of this name has left, whatever its plan was.
void remove_staged_tree(Store& store, std::string_view name);

/// The name of a staged tree, given the key of its hidden folder or of its folder list in the root.
std::string_view staged_tree_of(std::string_view key);

}  // namespace railyard
