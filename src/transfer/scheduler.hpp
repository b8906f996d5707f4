#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "cluster/coordinator.hpp"
#include "transfer/receipts.hpp"

namespace railyard {

/// Chooses the node of the receipt tree that this worker does next: a batch to send, or receipts to
/// merge.
///
/// A worker begins with its own share of the batches. Then it searches the tree from the root, near
/// its share first, for a node with no receipt and no live claim. That takes requests in proportion
/// to the tree's height. With no team, the worker does every node and asks the store nothing.
class Scheduler {
 public:
  using Node = ReceiptTree::Node;

  /// `found` are receipts that are known to exist.
  Scheduler(const ReceiptTree& receipts, const Team* team, std::map<Node, std::string> found,
            const Context& context);

  /// Waits for a node to work on. Returns nothing once the root is done. One thread at a time.
  /// The worker may hold at least `wanted_claims` batches.
  std::optional<Node> next(std::size_t wanted_claims = 0);

  /// Call for a merge that next() has returned. False if another worker has it. A merge whose last
  /// child this worker finished is claimed only here, so that next() need not wait for the store.
  bool claim_merge(Node node);

  /// The receipt of a node that is done. Ask only once for each node.
  std::string receipt_of(Node node);
  void record(Node node, std::string receipt);

 private:
  struct Running {
    Claims::Claim claim;
    Instant since;
  };

  [[nodiscard]] std::string task_of(Node node) const {
    return node.subfolder() + team_->task(node.name());
  }
  void claim_own(std::size_t count);
  std::optional<Node> search(Node node, int& probes_left);
  [[nodiscard]] std::vector<Node> search_order(Node node) const;
  void look_for_siblings(Node node);
  bool take(Node node);
  bool is_done(Node node, bool ask_store);
  bool is_running(Node node);
  std::size_t claims_allowed(std::size_t wanted_claims);
  void wait(Instant idle_since, std::uint64_t records_seen);

  const ReceiptTree& receipts_;
  const Team* team_;
  const Context& context_;
  Instant began_;
  std::size_t own_next_ = 0;
  std::size_t own_end_ = 0;
  std::deque<Node> claimed_;  ///< Batches of the share that next() has yet to return.
  std::size_t focus_ = 0;     ///< The batch around which the search begins.

  std::mutex mutex_;
  std::condition_variable_any recorded_;
  std::set<Node> done_;
  std::map<Node, Running> running_;
  std::map<Node, std::string> held_;  ///< Receipts kept in memory, to avoid reading them back.
  std::deque<Node> mergeable_;        ///< Unclaimed, but in `running_`.
  std::deque<Instant> lately_ended_;
  std::optional<Duration> slowest_batch_;
  std::uint64_t records_ = 0;
  Instant last_recorded_;
};

}  // namespace railyard
