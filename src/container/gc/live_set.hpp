#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_set>

#include "container/format/btree.hpp"

namespace railyard {

/// Whether a tree needs the object with this key.
using IsLive = std::function<bool(std::string_view key)>;

/// The objects and shards that some trees reach, within some owners' folders, as
/// layout::owner_folder_of() names them. It keeps 8 bytes of each key's hash; a collision only
/// keeps garbage.
class LiveSet {
 public:
  struct Totals {
    std::uint64_t objects = 0;
    std::uint64_t bytes = 0;
    std::uint64_t stored_bytes = 0;  ///< With copies and parity.
  };

  explicit LiveSet(Store& store) : store_(store) {}

  /// Call it for each folder before add().
  void watch(std::string_view folder) { totals_.emplace(folder, Totals{}); }
  [[nodiscard]] bool watches(std::string_view folder) const { return totals_.contains(folder); }

  /// Throws ErrorKind::damaged if a shard cannot be read.
  void add(const TreeRef& tree);

  [[nodiscard]] bool has(std::string_view key) const;
  /// Of the objects of data in a folder that is watched, and 0 for any other.
  [[nodiscard]] Totals totals_in(std::string_view folder) const;

 private:
  Store& store_;
  std::map<std::string, Totals, std::less<>> totals_;
  std::unordered_set<std::uint64_t> keys_;
  std::unordered_set<std::string> finished_leaves_;
};

}  // namespace railyard
