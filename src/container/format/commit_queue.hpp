#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard {

/// A place in the queue of those who want to append to a log. A slow writer would never win a race
/// against one that commits without a pause, so losers queue, and busy writers look for a queue.
///
/// It is a courtesy, on which no result depends: a place is a note, and those behind it remove one
/// that has been first for too long. Not thread-safe.
class Turn {
 public:
  /// `get_ready` is called now and then while only one writer is ahead.
  Turn(Store& store, const Context& context, std::function<void()> get_ready)
      : store_(store), context_(context), get_ready_(std::move(get_ready)) {}
  Turn(const Turn&) = delete;
  ~Turn();

  /// Joins the queue, or stays in it, and waits until nobody is ahead. `attempt` is how long this
  /// writer's last one took.
  void await(Duration attempt);
  /// Likewise, but only if there is a queue.
  void await_others(Duration attempt);

  [[nodiscard]] bool has_queued() const { return !key_.empty(); }

 private:
  std::vector<std::string> places_ahead();
  void wait_behind(std::vector<std::string> ahead, Duration attempt);
  bool has_overstayed(const std::string& place, Duration first_for);

  Store& store_;
  const Context& context_;
  std::function<void()> get_ready_;
  std::string key_;
};

}  // namespace railyard
