#include "container/format/btree.hpp"

#include <algorithm>
#include <utility>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "container/format/btree_order.hpp"
#include "container/format/layout.hpp"

namespace railyard {
namespace {

// Branches are large, so that two levels reach millions of files.
constexpr std::uint64_t branch_bytes = 512 * kib;
constexpr std::uint64_t max_shard_bytes = 8 * mib;
// An empty row is one byte, but takes 64 in memory.
constexpr std::uint64_t max_shard_values = 1 << 20;
constexpr std::uint32_t max_tree_levels = 16;

std::uint64_t size_of(const Row& row) { return row.key.size() + row.value.size(); }

// Leaves out the frame's own trailing CRC: the CRC of data that ends in its CRC says little.
std::uint32_t checksum_of(std::string_view frame) {
  return crc32c(frame.substr(0, frame.size() - sizeof(std::uint32_t)));
}

std::uint64_t size_of(const TreeChanges& changes) {
  std::uint64_t bytes = 0;
  for (const auto& [key, value] : changes) bytes += key.size() + (value ? value->size() : 0);
  return bytes;
}

std::shared_ptr<const Shard> load_below(TreeReader& tree, const Shard& parent, const Row& row) {
  auto child = tree.load(tree.child_of(row), parent.level - 1);
  require_in_key_range(*child, parent, row, tree.tree().root.key);
  return child;
}

/// Calls `visit` with each row of a branch, and the changes that belong below it.
void for_each_child(const Shard& branch, TreeChanges::const_iterator first,
                    TreeChanges::const_iterator last, const auto& visit) {
  for (auto child = branch.rows.begin(); child != branch.rows.end(); ++child) {
    const auto next = std::next(child);
    const auto end = std::find_if(first, last, [&](const auto& change) {
      return next != branch.rows.end() && change.first >= next->key;
    });
    visit(*child, std::exchange(first, end), end);
  }
}

/// How many leaves these changes touch. Loads none of them.
std::uint64_t count_leaves(TreeReader& tree, const Shard& shard, TreeChanges::const_iterator first,
                           TreeChanges::const_iterator last) {
  if (shard.level == 0) return 1;
  std::uint64_t leaves = 0;
  for_each_child(shard, first, last, [&](const Row& child, auto from, auto to) {
    if (from == to) return;
    leaves += shard.level == 1 ? 1 : count_leaves(tree, *load_below(tree, shard, child), from, to);
  });
  return leaves;
}

}  // namespace

std::uint64_t size_of(const std::vector<Row>& rows) {
  std::uint64_t bytes = 0;
  for (const Row& row : rows) bytes += size_of(row);
  return bytes;
}

std::string location_of(const Store& store, const TreeRef& tree) {
  return store.url(tree.root.key.empty() ? layout::log : tree.root.key);
}

ShardRef refer_to_shard(std::string key, std::string_view frame) {
  return {std::move(key), checksum_of(frame)};
}

Shard parse_shard(std::string_view frame, const ShardRef& shard, std::optional<std::uint32_t> level,
                  std::string_view location) {
  const std::string content = from_frame(frame, location);
  if (content.size() > max_shard_bytes + 1)
    fail_damaged(location, "its size is past the format's limit");
  if (content.starts_with(format1::marker) &&
      format1::rows_in_shard(std::string_view(content).substr(1), location) > max_shard_values)
    fail_damaged(location, "its count of rows is past the format's limit");
  auto loaded = decode<Shard>(content, location, max_shard_values);
  if (content.starts_with(format1::marker)) {
    for (Row& row : loaded.rows) row.value.insert(0, 1, format1::marker);
  }
  if (checksum_of(frame) != shard.checksum) fail_damaged(location, "it has been replaced");
  const bool in_order = std::ranges::adjacent_find(loaded.rows, std::greater_equal<>(),
                                                   &Row::key) == loaded.rows.end();
  if (!in_order || loaded.rows.empty() || loaded.level >= max_tree_levels ||
      loaded.level != level.value_or(loaded.level)) {
    fail_damaged(location, "its rows are malformed");
  }
  return loaded;
}

std::shared_ptr<const Shard> TreeReader::load(const ShardRef& shard,
                                              std::optional<std::uint32_t> level) {
  if (shard.key.empty() && !level) return std::make_shared<const Shard>();
  auto& [recent_ref, recent] = recent_[level.value_or(max_tree_levels)];
  if (recent && recent_ref == shard) return recent;
  if (auto cached = cache_ != nullptr ? cache_->find(shard) : nullptr;
      cached && cached->level == level.value_or(cached->level)) {
    recent_ref = shard;
    return recent = std::move(cached);
  }

  const std::string location = store_.url(shard.key);
  require_inside_container(shard, this->location());
  Shard loaded;
  const auto parse = [&](const std::string& frame) {
    loaded = parse_shard(frame, shard, level, location);
  };
  if (!get_checked(store_, shard.key, parse)) fail_damaged(location, "it is missing");
  recent_ref = shard;
  recent = std::make_shared<const Shard>(std::move(loaded));
  if (cache_ != nullptr) cache_->add(shard, recent);
  return recent;
}

ShardRef TreeReader::child_of(const Row& row) const {
  return decode<ShardRef>(row.value, location());
}

void TreeReader::scan(std::string_view from, const std::function<bool(const Row&)>& visit) {
  // A parent gives no upper bound for the keys of its last child, so the order is checked here too.
  std::optional<std::string> last;
  auto change = tree_.pending.lower_bound(from);
  const auto visit_pending = [&](const std::string* before) {
    for (; change != tree_.pending.end() && (before == nullptr || change->first < *before);
         ++change) {
      if (change->second && !visit({change->first, *change->second})) return false;
    }
    return true;
  };
  const bool goes_on = scan(*load(tree_.root, std::nullopt), from, [&](const Row& row) {
    if (last && row.key <= *last) fail_damaged(location(), "its shards overlap");
    last = row.key;
    return visit_pending(&row.key) &&
           ((change != tree_.pending.end() && change->first == row.key) || visit(row));
  });
  if (goes_on) visit_pending(nullptr);
}

bool TreeReader::scan(const Shard& shard, std::string_view from,
                      const std::function<bool(const Row&)>& visit) {
  if (shard.level == 0) {
    return std::all_of(std::ranges::lower_bound(shard.rows, from, std::less<>(), &Row::key),
                       shard.rows.end(), visit);
  }
  auto child = std::ranges::upper_bound(shard.rows, from, std::less<>(), &Row::key);
  if (child != shard.rows.begin()) --child;
  return std::all_of(child, shard.rows.end(), [&](const Row& row) {
    return scan(*load_below(*this, shard, row), from, visit);
  });
}

std::optional<std::string> TreeReader::find(std::string_view key) {
  if (const auto change = tree_.pending.find(key); change != tree_.pending.end())
    return change->second;
  for (auto shard = load(tree_.root, std::nullopt);;) {
    auto row = std::ranges::upper_bound(shard->rows, key, std::less<>(), &Row::key);
    if (row == shard->rows.begin()) return std::nullopt;
    --row;
    if (shard->level == 0) return row->key == key ? std::optional(row->value) : std::nullopt;
    shard = load_below(*this, *shard, *row);
  }
}

void TreeReader::walk(const Walk& walk) {
  for (const auto& [key, value] : tree_.pending) {
    if (value) walk.visit({key, *value});
  }
  if (!tree_.root.key.empty()) this->walk(tree_.root, std::nullopt, walk);
}

void TreeReader::walk(const ShardRef& reference, std::optional<std::uint32_t> level,
                      const Walk& walk) {
  if (!walk.enter(reference, level)) return;
  const auto shard = load(reference, level);
  bool is_whole = shard->level == 0;
  for (const Row& row : shard->rows) {
    if (shard->level > 0) {
      this->walk(child_of(row), shard->level - 1, walk);
    } else if (tree_.pending.contains(row.key)) {
      is_whole = false;
    } else {
      walk.visit(row);
    }
  }
  if (is_whole) walk.leave(reference);
}

TreeCursor::TreeCursor(Store& store, const TreeRef& tree) : tree_(store, tree) {
  path_.emplace_back(tree_.load(tree.root, std::nullopt), 0);
  for (auto change = tree.pending.rbegin(); change != tree.pending.rend(); ++change) {
    if (change->second) pending_.push_back({change->first, *change->second});
  }
}

const Row* TreeCursor::row() {
  const Row* stored = stored_row();
  for (; stored != nullptr && tree_.tree().pending.contains(stored->key); stored = stored_row())
    ++path_.back().second;
  is_at_pending_ = !pending_.empty() && (stored == nullptr || pending_.back().key < stored->key);
  return is_at_pending_ ? &pending_.back() : stored;
}

void TreeCursor::advance() {
  if (is_at_pending_) return pending_.pop_back();
  ++path_.back().second;
}

const Row* TreeCursor::stored_row() {
  while (!path_.empty()) {
    auto& [shard, place] = path_.back();
    if (place == shard->rows.size()) {
      path_.pop_back();
    } else if (shard->level == 0) {
      return &shard->rows[place];
    } else {
      path_.emplace_back(load_below(tree_, *shard, shard->rows[place++]), 0);
    }
  }
  return nullptr;
}

std::vector<Row> TreeWriter::write_level(std::uint32_t level, std::vector<Row> rows) {
  // Cut into even pieces, so that a full shard that gains a row does not split off a tiny one.
  const std::uint64_t total = size_of(rows);
  const std::uint64_t pieces = divide_up(total, level == 0 ? leaf_bytes : branch_bytes);
  const std::uint64_t piece_bytes = divide_up(total, std::max(pieces, 1UL));

  std::vector<Row> references;
  Shard shard{level};
  std::uint64_t bytes = 0;
  for (Row& row : rows) {
    bytes += size_of(row);
    const bool last = &row == &rows.back();
    shard.rows.push_back(std::move(row));
    if (bytes < piece_bytes && !last) continue;

    const std::string content = encode(shard);
    if (content.size() > max_shard_bytes) {
      fail(ErrorKind::failed,
           "the index of {} passes the limit of {} MiB for one shard; split the file",
           shard.rows.back().key, max_shard_bytes / mib);
    }
    std::string frame = to_frame(content);
    const ShardRef reference = refer_to_shard(stem_ + runtime_.random_id(), frame);
    references.push_back({shard.rows.front().key, encode(reference)});
    unwritten_.emplace_back(reference.key, std::move(frame));
    if (cache_ != nullptr) cache_->add(reference, std::make_shared<const Shard>(std::move(shard)));
    shard = {level};
    bytes = 0;
  }
  return references;
}

ShardRef TreeWriter::write_root(std::uint32_t level, std::vector<Row> references) {
  while (references.size() > 1) references = write_level(++level, std::move(references));
  return references.empty() ? ShardRef{} : decode<ShardRef>(references.front().value, stem_);
}

TreeRef TreeWriter::update(TreeReader& tree, TreeChanges changes, bool may_stay_pending) {
  const TreeRef& old = tree.tree();
  changes.insert(old.pending.begin(), old.pending.end());
  if (old.root.key.empty())
    std::erase_if(changes, [](const auto& change) { return !change.second; });
  const std::uint64_t bytes = size_of(changes);
  if (changes.empty() || (may_stay_pending && bytes <= pending_bytes_per_leaf))
    return {old.root, std::move(changes)};
  const auto root = tree.load(old.root, std::nullopt);
  if (may_stay_pending && bytes <= max_pending_bytes &&
      bytes <= pending_bytes_per_leaf * count_leaves(tree, *root, changes.begin(), changes.end()))
    return {old.root, std::move(changes)};
  cache_ = tree.cache();
  return {write_root(root->level, rewrite(tree, *root, changes.begin(), changes.end()))};
}

std::vector<Row> TreeWriter::rewrite(TreeReader& tree, const Shard& shard,
                                     TreeChanges::const_iterator first,
                                     TreeChanges::const_iterator last) {
  if (!shard.rows.empty()) ++replaced_shards_;
  std::vector<Row> rows;
  if (shard.level == 0) {
    auto old = shard.rows.begin();
    for (; first != last; ++first) {
      const auto& [key, value] = *first;
      while (old != shard.rows.end() && old->key < key) rows.push_back(*old++);
      if (old != shard.rows.end() && old->key == key) ++old;
      if (value) rows.push_back({key, *value});
    }
    rows.insert(rows.end(), old, shard.rows.end());
    return write_level(0, std::move(rows));
  }

  for_each_child(shard, first, last, [&](const Row& child, auto from, auto to) {
    if (from == to) return rows.push_back(child);
    std::ranges::move(rewrite(tree, *load_below(tree, shard, child), from, to),
                      std::back_inserter(rows));
  });
  return write_level(shard.level, std::move(rows));
}

void TreeWriter::flush() { put_durably(store_, std::exchange(unwritten_, {})); }

}  // namespace railyard
