#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/format1/positional.hpp"
#include "base/lru_cache.hpp"
#include "base/runtime.hpp"
#include "base/units.hpp"
#include "store/store.hpp"

// A sorted map from bytes to bytes, kept as a copy-on-write B-tree. Each node is one compressed
// object, called a shard. A version's index and a container's catalogue are such trees.
namespace railyard {

struct ShardRef {
  std::string key;  ///< Empty for a tree with no rows.
  std::uint32_t checksum = 0;

  bool operator==(const ShardRef&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.key, self.checksum); }
};

/// Each key's new value, or nothing to remove it.
using TreeChanges = std::map<std::string, std::optional<std::string>, std::less<>>;

/// A tree: its shards, and changes that are not in them yet. A few changes travel with the
/// reference, in a record, so that a small commit writes no shard.
struct TreeRef {
  ShardRef root;
  TreeChanges pending;

  [[nodiscard]] bool empty() const { return root.key.empty() && pending.empty(); }

  bool operator==(const TreeRef&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.root, format1::end, self.pending); }
};

/// In a leaf, a key and a value of the map. In a branch, a child's first key and encoded ShardRef.
struct Row {
  std::string key;
  std::string value;

  static void fields(auto& self, auto& codec) { codec(self.key, self.value); }
};

struct Shard {
  std::uint32_t level = 0;  ///< 0 for a leaf.
  std::vector<Row> rows;

  static void fields(auto& self, auto& codec) { codec(self.level, self.rows); }
};

/// A leaf is cut at about this size, before compression.
inline constexpr std::uint64_t leaf_bytes = 128 * kib;

/// Every record repeats the pending changes, and moving them into shards rewrites each leaf that
/// they touch. So they may grow by this much for each such leaf, up to `max_pending_bytes`.
inline constexpr std::uint64_t pending_bytes_per_leaf = 8 * kib;
inline constexpr std::uint64_t max_pending_bytes = 64 * kib;

std::uint64_t size_of(const std::vector<Row>& rows);

/// Names a tree in messages.
std::string location_of(const Store& store, const TreeRef& tree);

/// Makes the reference to the shard that is stored as `frame` under `key`.
ShardRef refer_to_shard(std::string key, std::string_view frame);

/// Decodes a shard. Throws ErrorKind::damaged unless it is well formed, has the checksum in
/// `shard`, and is of `level`, if that is given.
Shard parse_shard(std::string_view frame, const ShardRef& shard, std::optional<std::uint32_t> level,
                  std::string_view location);

/// For readers of trees that have most shards in common.
using ShardCache = LruCache<ShardRef, const Shard, 32>;

/// Reads a tree, loading only the shards that it needs. Not thread-safe.
class TreeReader {
 public:
  TreeReader(Store& store, TreeRef tree, ShardCache* cache = nullptr)
      : store_(store), tree_(std::move(tree)), cache_(cache) {}

  /// Visits the rows from a key on, in order, for as long as `visit` returns true.
  void scan(std::string_view from, const std::function<bool(const Row&)>& visit);
  std::optional<std::string> find(std::string_view key);

  /// Visits the pending rows, and the rows of the shards that `enter` accepts, in no particular
  /// order. `enter` is given each shard with its level, which is not known for the root. `leave` is
  /// given each leaf of which no row is hidden by a pending change.
  struct Walk {
    std::function<bool(const ShardRef&, std::optional<std::uint32_t>)> enter;
    std::function<void(const Row&)> visit = [](const Row&) {};
    std::function<void(const ShardRef&)> leave = [](const ShardRef&) {};
  };
  void walk(const Walk& walk);

  [[nodiscard]] const TreeRef& tree() const { return tree_; }
  [[nodiscard]] ShardCache* cache() const { return cache_; }
  [[nodiscard]] std::string location() const { return location_of(store_, tree_); }
  /// Reads and checks a shard. `level` is the expected one, or nothing for the root.
  std::shared_ptr<const Shard> load(const ShardRef& shard, std::optional<std::uint32_t> level);
  [[nodiscard]] ShardRef child_of(const Row& row) const;

 private:
  bool scan(const Shard& shard, std::string_view from,
            const std::function<bool(const Row&)>& visit);

  void walk(const ShardRef& reference, std::optional<std::uint32_t> level, const Walk& walk);

  Store& store_;
  TreeRef tree_;
  ShardCache* cache_;
  /// The last shard loaded at each level.
  std::map<std::uint32_t, std::pair<ShardRef, std::shared_ptr<const Shard>>> recent_;
};

/// Goes through a tree's rows in order, holding one shard of each level.
class TreeCursor {
 public:
  TreeCursor(Store& store, const TreeRef& tree);

  /// The current row, or null at the end. Valid until advance().
  const Row* row();
  /// Call row() first.
  void advance();

 private:
  const Row* stored_row();

  TreeReader tree_;
  std::vector<Row> pending_;  ///< The pending rows that are still to come, last first.
  bool is_at_pending_ = false;
  std::vector<std::pair<std::shared_ptr<const Shard>, std::size_t>> path_;
};

/// Writes shards under keys that are never used twice: `stem` and a random id. They are durable
/// once flush() returns. Not thread-safe.
class TreeWriter {
 public:
  TreeWriter(Store& store, std::string stem, Runtime& runtime)
      : store_(store), stem_(std::move(stem)), runtime_(runtime) {}

  /// Cuts sorted rows into shards of a level, and returns the rows that refer to those.
  std::vector<Row> write_level(std::uint32_t level, std::vector<Row> rows);
  /// Writes all the levels above the shards of `level` that these rows refer to. Returns the root.
  ShardRef write_root(std::uint32_t level, std::vector<Row> references);
  /// Applies `changes` to a tree. They stay pending if they may, and all pending changes are then
  /// few. Otherwise all go into shards, of which only those that change are written. The new shards
  /// are also put in the reader's cache.
  TreeRef update(TreeReader& tree, TreeChanges changes, bool may_stay_pending = true);

  /// How many shards update() has replaced.
  [[nodiscard]] std::uint64_t replaced_shards() const { return replaced_shards_; }
  void flush();

 private:
  std::vector<Row> rewrite(TreeReader& tree, const Shard& shard, TreeChanges::const_iterator first,
                           TreeChanges::const_iterator last);

  Store& store_;
  std::string stem_;
  Runtime& runtime_;
  ShardCache* cache_ = nullptr;
  std::uint64_t replaced_shards_ = 0;
  std::vector<std::pair<std::string, std::string>> unwritten_;
};

}  // namespace railyard
