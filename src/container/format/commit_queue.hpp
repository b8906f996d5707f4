#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard {

/// One writer's place in the queue for appending to a log. A slow writer would always lose against
/// one that commits without a pause, so losers queue, and busy writers check for a queue.
///
/// The queue is advisory, and no result depends on it. A place is a ticket: an unsynced object,
/// which the writers behind it remove if it has been first for too long. The destructor leaves the
/// queue. Not thread-safe.
class CommitQueue {
 public:
  CommitQueue(Store& store, const Context& context) : store_(store), context_(context) {}
  CommitQueue(const CommitQueue&) = delete;
  ~CommitQueue();

  /// Joins the queue, or stays in it, and waits until it is among the first few, which race.
  /// Returns false if it has not asked the store, and so has lost no time. `attempt` is how long
  /// this writer's last attempt to commit took, and sets how long its ticket may be first.
  bool await(Duration attempt);
  /// Like await(), but does not join an empty queue. With `all` it waits until it is the very
  /// first, and so removes the ticket of a dead writer.
  void await_others(Duration attempt, bool all);

  [[nodiscard]] bool has_queued() const { return !key_.empty(); }

 private:
  std::vector<std::string> tickets_ahead();
  void wait_behind(std::vector<std::string> ahead, std::uint64_t admitted, Duration attempt);
  bool has_expired(const std::string& ticket, Duration first_for);

  Store& store_;
  const Context& context_;
  std::string key_;
  std::optional<Instant> admitted_at_;
};

}  // namespace railyard
