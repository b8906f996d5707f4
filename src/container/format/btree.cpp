#include "container/format/btree.hpp"

#include <algorithm>
#include <utility>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "container/format/btree_order.hpp"

namespace railyard {
namespace {

// Branches are large, so that two levels reach millions of files.
constexpr std::uint64_t branch_bytes = 512 * kib;
constexpr std::uint64_t max_shard_bytes = 8 * mib;
// An empty row is two bytes, but takes 64 in memory.
constexpr std::uint64_t max_shard_rows = 1 << 18;
constexpr std::uint32_t max_tree_levels = 16;

std::uint64_t size_of(const Row& row) { return row.key.size() + row.value.size(); }

// Leaves out the frame's own trailing CRC: the CRC of data that ends in its CRC says little.
std::uint32_t checksum_of(std::string_view frame) {
  return crc32c(frame.substr(0, frame.size() - sizeof(std::uint32_t)));
}

bool is_within_limits(std::string_view content, std::string_view location) {
  std::uint32_t level = 0;
  std::uint64_t rows = 0;
  Decoder(content, location)(level, rows);
  return content.size() <= max_shard_bytes && rows <= max_shard_rows;
}

std::shared_ptr<const Shard> load_below(TreeReader& tree, const Shard& parent, const Row& row) {
  auto child = tree.load(tree.child_of(row), parent.level - 1);
  require_in_key_range(*child, parent, row, tree.root().key);
  return child;
}

}  // namespace

std::uint64_t size_of(const std::vector<Row>& rows) {
  std::uint64_t bytes = 0;
  for (const Row& row : rows) bytes += size_of(row);
  return bytes;
}

ShardRef refer_to_shard(std::string key, std::string_view frame) {
  return {std::move(key), checksum_of(frame)};
}

Shard parse_shard(std::string_view frame, const ShardRef& shard, std::optional<std::uint32_t> level,
                  std::string_view location) {
  const std::string content = from_frame(frame, location);
  if (!is_within_limits(content, location)) {
    fail_damaged(location, "its size is past the format's limit");
  }
  auto loaded = decode<Shard>(content, location);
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
  require_inside_container(shard, store_.url(root_.key));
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
  return decode<ShardRef>(row.value, store_.url(root_.key));
}

void TreeReader::scan(std::string_view from, const std::function<bool(const Row&)>& visit) {
  // A parent gives no upper bound for the keys of its last child, so the order is checked here too.
  std::optional<std::string> last;
  scan(*load(root_, std::nullopt), from, [&](const Row& row) {
    if (last && row.key <= *last) fail_damaged(store_.url(root_.key), "its shards overlap");
    last = row.key;
    return visit(row);
  });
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
  for (auto shard = load(root_, std::nullopt);;) {
    auto row = std::ranges::upper_bound(shard->rows, key, std::less<>(), &Row::key);
    if (row == shard->rows.begin()) return std::nullopt;
    --row;
    if (shard->level == 0) return row->key == key ? std::optional(row->value) : std::nullopt;
    shard = load_below(*this, *shard, *row);
  }
}

TreeCursor::TreeCursor(Store& store, const ShardRef& root) : tree_(store, root) {
  path_.emplace_back(tree_.load(root, std::nullopt), 0);
}

const Row* TreeCursor::row() {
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
    if (!is_within_limits(content, stem_)) {
      fail(ErrorKind::failed,
           "the index of {} passes the limit of {} MiB for one shard; split the file",
           shard.rows.back().key, max_shard_bytes / mib);
    }
    std::string frame = to_frame(content);
    const ShardRef reference = refer_to_shard(stem_ + runtime_.random_id(), frame);
    references.push_back({shard.rows.front().key, encode(reference)});
    unwritten_.emplace_back(reference.key, std::move(frame));
    shard.rows.clear();
    bytes = 0;
  }
  return references;
}

ShardRef TreeWriter::write_root(std::uint32_t level, std::vector<Row> references) {
  while (references.size() > 1) references = write_level(++level, std::move(references));
  return references.empty() ? ShardRef{} : decode<ShardRef>(references.front().value, stem_);
}

ShardRef TreeWriter::update(TreeReader& tree, const Changes& changes) {
  if (changes.empty()) return tree.root();
  const auto root = tree.load(tree.root(), std::nullopt);
  return write_root(root->level, rewrite(tree, *root, changes.begin(), changes.end()));
}

std::vector<Row> TreeWriter::rewrite(TreeReader& tree, const Shard& shard,
                                     Changes::const_iterator first, Changes::const_iterator last) {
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

  for (auto child = shard.rows.begin(); child != shard.rows.end(); ++child) {
    const auto next = std::next(child);
    const auto end = std::find_if(first, last, [&](const auto& change) {
      return next != shard.rows.end() && change.first >= next->key;
    });
    if (first == end) {
      rows.push_back(*child);
      continue;
    }
    const auto below = load_below(tree, shard, *child);
    std::ranges::move(rewrite(tree, *below, std::exchange(first, end), end),
                      std::back_inserter(rows));
  }
  return write_level(shard.level, std::move(rows));
}

void TreeWriter::flush() { put_durably(store_, std::exchange(unwritten_, {})); }

}  // namespace railyard
