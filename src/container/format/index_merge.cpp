#include "container/format/index_merge.hpp"

#include <algorithm>
#include <set>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "transfer/prefix_checker.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t rows_written_at_once_bytes = 16 * leaf_bytes;

// One checksum for each block of the file, holes included.
std::vector<std::uint32_t> block_checksums(const IndexEntry& file) {
  const std::uint64_t size = file.entry.size;
  const std::string zeros(file.entry.attributes.sparse ? checksum_block_bytes : 0, '\0');
  std::vector<std::uint32_t> checksums(divide_up(size, checksum_block_bytes), crc32c(zeros));
  if (size % checksum_block_bytes != 0) {
    checksums.back() = crc32c(std::string_view(zeros).substr(0, size % checksum_block_bytes));
  }
  for (const Extent& extent : file.extents) {
    std::ranges::copy(extent.checksums, &checksums.at(extent.file_offset / checksum_block_bytes));
  }
  return checksums;
}

bool may_be_same(const IndexEntry& left, const IndexEntry& right) {
  return left.entry.type == right.entry.type && left.entry.size == right.entry.size &&
         left.entry.link_target == right.entry.link_target &&
         block_checksums(left) == block_checksums(right);
}

class IndexMerger {
 public:
  IndexMerger(Store& store, PendingVersion transfer, const std::vector<NodeTree>& nodes,
              Runtime& runtime)
      : nodes_(nodes),
        shards_(store, layout::data_of(transfer.id) + "tree-", runtime),
        version_{std::move(transfer)} {
    version_.transfer.files = version_.transfer.bytes = 0;
    for (const NodeTree& node : nodes) cursors_.emplace_back(store, node.tree);
    heads_.resize(nodes.size());
    for (std::size_t node = 0; node < nodes.size(); ++node) advance(node);
  }

  VersionRecord write(std::vector<std::string>* duplicates) {
    while (!order_.empty()) {
      const std::size_t node = order_.extract(order_.begin()).value().second;
      IndexEntry file = std::move(heads_[node]);
      advance(node);
      const auto is_duplicated = [&] {
        return !order_.empty() && order_.begin()->first == file.entry.path;
      };
      if (duplicates != nullptr && file.entry.size > 0 && is_duplicated())
        duplicates->push_back(file.entry.path);
      while (is_duplicated()) {
        const std::size_t other = order_.extract(order_.begin()).value().second;
        if (!may_be_same(file, heads_[other])) refuse(file.entry.path, node, other);
        advance(other);
      }
      add(std::move(file), node);
    }
    write_rows();
    version_.tree = {shards_.write_root(0, std::move(leaves_))};

    std::vector<Row> rows;
    for (const NodeTree& node : nodes_) rows.push_back({to_big_endian(rows.size()), encode(node)});
    version_.node_trees = shards_.write_root(0, shards_.write_level(0, std::move(rows)));
    shards_.flush();
    return version_;
  }

 private:
  void advance(std::size_t node) {
    auto next = cursors_[node].next();
    if (!next) return;
    heads_[node] = std::move(*next);
    order_.emplace(heads_[node].entry.path, node);
  }

  void add(IndexEntry file, std::size_t node) {
    for (const auto& [other, owner] : files_.add(file.entry.path, node)) refuse(other, owner, node);
    if (file.entry.type == FileType::file) ++version_.transfer.files;
    version_.transfer.bytes += file.entry.size;

    file.id.ordinal = entries_++;
    for (Row& row : rows_of(std::move(file))) {
      loose_bytes_ += row.key.size() + row.value.size();
      loose_.push_back(std::move(row));
    }
    if (loose_bytes_ >= rows_written_at_once_bytes) write_rows();
  }

  void write_rows() {
    std::ranges::move(shards_.write_level(0, std::exchange(loose_, {})),
                      std::back_inserter(leaves_));
    loose_bytes_ = 0;
    shards_.flush();
  }

  [[noreturn]] void refuse(const std::string& path, std::size_t node, std::size_t other) const {
    fail(ErrorKind::conflict,
         "{} is not the same on {} and on {}, and a version has room for one; give each node's "
         "files names of their own",
         path, nodes_[node].node, nodes_[other].node);
  }

  const std::vector<NodeTree>& nodes_;
  TreeWriter shards_;
  VersionRecord version_;
  std::vector<IndexCursor> cursors_;
  std::vector<IndexEntry> heads_;
  std::set<std::pair<std::string, std::size_t>> order_;
  PrefixChecker files_;
  std::vector<Row> loose_;
  std::uint64_t loose_bytes_ = 0;
  std::vector<Row> leaves_;
  std::uint64_t entries_ = 0;
};

}  // namespace

VersionRecord merge_indexes(Store& store, const PendingVersion& transfer,
                            const std::vector<NodeTree>& nodes, Runtime& runtime,
                            std::vector<std::string>* duplicates) {
  return IndexMerger(store, transfer, nodes, runtime).write(duplicates);
}

TreeRef tree_of_node(Store& store, const VersionRecord& version, std::uint32_t number) {
  const std::string location = store.url(version.node_trees.key);
  const auto value = TreeReader(store, {version.node_trees}).find(to_big_endian(number));
  if (!value) fail_damaged(location, "a node is missing from it");
  return decode<NodeTree>(*value, location).tree;
}

}  // namespace railyard
