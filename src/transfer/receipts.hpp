#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "store/store.hpp"

namespace railyard {

/// The receipts for a plan's batches, in a tree of fixed fan-out. A node's receipt merges its
/// children's, and any worker may write it. The root's receipt covers the whole transfer.
///
/// A receipt says that its data is durable. Any two for one node are equally good, and a lost or
/// torn one only costs work, so they are written with put_unsynced(). Thread-safe.
class ReceiptTree {
 public:
  static constexpr std::size_t fan_out = 16;

  /// A node of the tree. At level 0, `index` is the number of a batch.
  struct Node {
    std::size_t level = 0;
    std::size_t index = 0;

    [[nodiscard]] Node parent() const { return {level + 1, index / fan_out}; }
    [[nodiscard]] std::string name() const;
    /// The subfolder for the node's receipt and for its claim.
    [[nodiscard]] std::string subfolder() const;
    static std::optional<Node> parse(std::string_view name);
    auto operator<=>(const Node&) const = default;
  };

  /// With a null store, put() does nothing, and no receipt may be asked for.
  ReceiptTree(Store* store, std::string folder, std::size_t batch_count);

  [[nodiscard]] std::size_t batch_count() const { return level_sizes_.front(); }
  [[nodiscard]] Node root() const { return {level_sizes_.size() - 1, 0}; }
  [[nodiscard]] std::vector<Node> children_of(Node node) const;

  /// Whether the node has a receipt. Does not read it, since receipts near the root are large.
  [[nodiscard]] bool exists(Node node) const;
  /// Returns nothing if the receipt is absent or torn. Removes a torn one.
  [[nodiscard]] std::optional<std::string> fetch(Node node) const;
  /// Like fetch(), but throws TransferStateLost in place of returning nothing.
  [[nodiscard]] std::string require(Node node) const;
  void put(Node node, std::string_view receipt) const;

  /// The existing receipts that have none above them, found from the root down.
  [[nodiscard]] std::map<Node, std::string> find_highest(std::size_t concurrency) const;

 private:
  [[nodiscard]] std::string key_of(Node node) const;

  Store* store_;
  std::string folder_;
  std::vector<std::size_t> level_sizes_;
};

}  // namespace railyard
