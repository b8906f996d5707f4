#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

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

std::uint64_t size_of(const std::vector<Row>& rows);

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
  TreeReader(Store& store, ShardRef root, ShardCache* cache = nullptr)
      : store_(store), root_(std::move(root)), cache_(cache) {}

  /// Visits the rows from a key on, in order, for as long as `visit` returns true.
  void scan(std::string_view from, const std::function<bool(const Row&)>& visit);
  std::optional<std::string> find(std::string_view key);

  [[nodiscard]] const ShardRef& root() const { return root_; }
  /// Reads and checks a shard. `level` is the expected one, or nothing for the root.
  std::shared_ptr<const Shard> load(const ShardRef& shard, std::optional<std::uint32_t> level);
  [[nodiscard]] ShardRef child_of(const Row& row) const;

 private:
  bool scan(const Shard& shard, std::string_view from,
            const std::function<bool(const Row&)>& visit);

  Store& store_;
  ShardRef root_;
  ShardCache* cache_;
  /// The last shard loaded at each level.
  std::map<std::uint32_t, std::pair<ShardRef, std::shared_ptr<const Shard>>> recent_;
};

/// Goes through a tree's rows in order, holding one shard of each level.
class TreeCursor {
 public:
  TreeCursor(Store& store, const ShardRef& root);

  /// The current row, or null at the end. Valid until advance().
  const Row* row();
  void advance() { ++path_.back().second; }

 private:
  TreeReader tree_;
  std::vector<std::pair<std::shared_ptr<const Shard>, std::size_t>> path_;
};

/// Writes shards under keys that are never used twice: `stem` and a random id. They are durable
/// once flush() returns. Not thread-safe.
class TreeWriter {
 public:
  /// A key's new value, or nothing to remove it.
  using Changes = std::map<std::string, std::optional<std::string>>;

  TreeWriter(Store& store, std::string stem, Runtime& runtime)
      : store_(store), stem_(std::move(stem)), runtime_(runtime) {}

  /// Cuts sorted rows into shards of a level, and returns the rows that refer to those.
  std::vector<Row> write_level(std::uint32_t level, std::vector<Row> rows);
  /// Writes all the levels above the shards of `level` that these rows refer to. Returns the root.
  ShardRef write_root(std::uint32_t level, std::vector<Row> references);
  /// Applies `changes` to a tree, writing only the shards that change. Returns the new root.
  ShardRef update(TreeReader& tree, const Changes& changes);
  void flush();

 private:
  std::vector<Row> rewrite(TreeReader& tree, const Shard& shard, Changes::const_iterator first,
                           Changes::const_iterator last);

  Store& store_;
  std::string stem_;
  Runtime& runtime_;
  std::vector<std::pair<std::string, std::string>> unwritten_;
};

}  // namespace railyard
