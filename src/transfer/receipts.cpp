#include "transfer/receipts.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"

namespace railyard {

ReceiptTree::ReceiptTree(Store& store, std::string folder, std::size_t batch_count, Merge merge)
    : store_(store),
      folder_(std::move(folder)),
      merge_(std::move(merge)),
      level_sizes_{batch_count},
      was_done_(batch_count) {
  while (level_sizes_.back() > 1) level_sizes_.push_back(divide_up(level_sizes_.back(), fan_out));
}

std::string ReceiptTree::key_of(Node node) const {
  return fmt::format("{}{}-{}", folder_, node.level, node.index);
}

std::vector<ReceiptTree::Node> ReceiptTree::children_of(Node node) const {
  std::vector<Node> children;
  if (node.level == 0) return children;
  const std::size_t end = std::min((node.index + 1) * fan_out, level_sizes_[node.level - 1]);
  for (std::size_t index = node.index * fan_out; index < end; ++index) {
    children.push_back({node.level - 1, index});
  }
  return children;
}

std::optional<std::string> ReceiptTree::fetch(Node node) const {
  const std::string key = key_of(node);
  const auto frame = store_.get(key);
  try {
    return frame ? std::optional(from_frame(*frame, store_.locate(key))) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return std::nullopt;
  }
}

std::vector<std::string> ReceiptTree::survey(std::size_t width) {
  std::vector<std::string> highest;
  for (std::vector<Node> asked = children_of(root()); !asked.empty();) {
    std::vector<std::optional<std::string>> found(asked.size());
    parallel_for(asked.size(), width,
                 [&](std::size_t index) { found[index] = fetch(asked[index]); });

    std::vector<Node> below;
    for (std::size_t index = 0; index < asked.size(); ++index) {
      if (const auto& receipt = found[index]) {
        mark_done(asked[index]);
        highest.push_back(held_[asked[index]] = *receipt);
      } else {
        std::ranges::copy(children_of(asked[index]), std::back_inserter(below));
      }
    }
    asked = std::move(below);
  }
  return highest;
}

void ReceiptTree::mark_done(Node node) {
  if (node.level == 0) was_done_[node.index] = true;
  for (const Node child : children_of(node)) mark_done(child);
}

void ReceiptTree::catch_up() {
  std::vector<Node> found;
  for (const auto& [node, receipt] : held_) found.push_back(node);
  for (const Node node : found) complete_parent(node);
}

void ReceiptTree::record(std::size_t batch, std::string receipt) {
  hold({0, batch}, std::move(receipt));
}

void ReceiptTree::hold(Node node, std::string receipt) {
  // The root needs no note: its children give it again. So one batch leaves no trace at all.
  if (node != root()) store_.put_note(key_of(node), to_frame(receipt));
  {
    const std::lock_guard lock(mutex_);
    held_[node] = std::move(receipt);
  }
  if (node != root()) complete_parent(node);
}

void ReceiptTree::complete_parent(Node node) {
  const Node parent{node.level + 1, node.index / fan_out};
  const std::vector<Node> children = children_of(parent);
  std::vector<std::string> receipts;
  {
    const std::lock_guard lock(mutex_);
    if (!std::ranges::all_of(children, [&](Node child) { return held_.contains(child); })) return;
    for (const Node child : children) receipts.push_back(std::move(held_.extract(child).mapped()));
  }
  hold(parent, merge_(receipts));
}

std::optional<std::string> ReceiptTree::total() const {
  const std::lock_guard lock(mutex_);
  const auto found = held_.find(root());
  return found == held_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace railyard
