#include "transfer/receipts.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "io/parallel.hpp"

namespace railyard {

std::string ReceiptTree::Node::name() const { return fmt::format("{}-{}", level, index); }

std::string ReceiptTree::Node::subfolder() const {
  std::size_t first_batch = index;
  for (std::size_t below = 0; below < level; ++below) first_batch *= fan_out;
  return subfolder_for(first_batch);
}

std::optional<ReceiptTree::Node> ReceiptTree::Node::parse(std::string_view name) {
  const auto pieces = split(name, '-');
  const auto level = parse_unsigned(pieces.front());
  const auto index = parse_unsigned(pieces.back());
  return pieces.size() == 2 && level && index ? std::optional(Node{*level, *index}) : std::nullopt;
}

ReceiptTree::ReceiptTree(Store* store, std::string folder, std::size_t batch_count)
    : store_(store), folder_(std::move(folder)), level_sizes_{batch_count} {
  while (level_sizes_.back() > 1) level_sizes_.push_back(divide_up(level_sizes_.back(), fan_out));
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

std::string ReceiptTree::key_of(Node node) const {
  return folder_ + node.subfolder() + node.name();
}

bool ReceiptTree::exists(Node node) const {
  const auto info = store_->stat(key_of(node), false);
  return info && info->fingerprint.size > 0;
}

std::optional<std::string> ReceiptTree::fetch(Node node) const {
  const std::string key = key_of(node);
  try {
    return read_framed(*store_, key);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    store_->remove({key});
    return std::nullopt;
  }
}

std::string ReceiptTree::require(Node node) const {
  auto receipt = fetch(node);
  if (!receipt) throw TransferStateLost(store_->url(key_of(node)));
  return std::move(*receipt);
}

void ReceiptTree::put(Node node, std::string_view receipt) const {
  if (store_ != nullptr) store_->put_unsynced(key_of(node), to_frame(receipt));
}

std::map<ReceiptTree::Node, std::string> ReceiptTree::find_highest(std::size_t concurrency) const {
  std::map<Node, std::string> highest;
  for (std::vector<Node> asked{root()}; !asked.empty();) {
    std::vector<std::optional<std::string>> found(asked.size());
    parallel_for(asked.size(), concurrency,
                 [&](std::size_t index) { found[index] = fetch(asked[index]); });

    std::vector<Node> below;
    for (std::size_t index = 0; index < asked.size(); ++index) {
      if (auto& receipt = found[index]) {
        highest.emplace(asked[index], std::move(*receipt));
      } else {
        std::ranges::copy(children_of(asked[index]), std::back_inserter(below));
      }
    }
    asked = std::move(below);
  }
  return highest;
}

}  // namespace railyard
