#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "store/store.hpp"

namespace railyard {

/// Receipts for a plan's batches, summed up in a tree of fixed fan-out: whoever holds the last
/// missing child of a node merges them all and records that node. The root is the whole transfer.
///
/// A receipt says that its data is durable. Any two for one node are equally good, and a lost or
/// torn one only costs work, so they are plain notes: neither synced nor elected. Thread-safe.
class ReceiptTree {
 public:
  static constexpr std::size_t fan_out = 16;
  using Merge = std::function<std::string(const std::vector<std::string>&)>;

  ReceiptTree(Store& store, std::string folder, std::size_t batch_count, Merge merge);

  /// Finds the receipts of an earlier run, from the root down, and returns the highest of them.
  std::vector<std::string> survey(std::size_t width);
  /// Completes the nodes that the survey found all the children of.
  void catch_up();

  /// Whether the survey found the batch done.
  [[nodiscard]] bool was_done(std::size_t batch) const { return was_done_[batch]; }
  void record(std::size_t batch, std::string receipt);
  /// The root's receipt, once every batch has one.
  [[nodiscard]] std::optional<std::string> total() const;

 private:
  struct Node {
    std::size_t level = 0;
    std::size_t index = 0;
    auto operator<=>(const Node&) const = default;
  };

  [[nodiscard]] std::string key_of(Node node) const;
  [[nodiscard]] std::vector<Node> children_of(Node node) const;
  [[nodiscard]] Node root() const { return {level_sizes_.size() - 1, 0}; }
  [[nodiscard]] std::optional<std::string> fetch(Node node) const;
  void mark_done(Node node);
  void hold(Node node, std::string receipt);
  void complete_parent(Node node);

  Store& store_;
  std::string folder_;
  Merge merge_;
  std::vector<std::size_t> level_sizes_;
  std::vector<bool> was_done_;
  mutable std::mutex mutex_;
  std::map<Node, std::string> held_;  ///< Receipts whose parent has none yet.
};

}  // namespace railyard
