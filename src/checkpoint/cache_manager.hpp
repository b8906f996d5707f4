#pragma once

#include <functional>
#include <map>
#include <vector>

#include "checkpoint/baseline.hpp"
#include "checkpoint/cache_space.hpp"
#include "checkpoint/container_handle.hpp"
#include "checkpoint/flush_session.hpp"
#include "checkpoint/policy.hpp"
#include "checkpoint/recover.hpp"

namespace railyard::checkpoint {

/// The complete datasets that a job has in its caches: flushes them, sees that they do not change,
/// and evicts them. Every rank has the same list, and all calls are collective. Flushes use no
/// group.
class Holdings {
 public:
  using Selection = std::function<bool(const Dataset&)>;

  Holdings(Peers& peers, const Site& site, const std::vector<Level>& levels,
           const CheckpointOptions& options, Visit& visit, CacheSpace& space)
      : peers_(peers),
        site_(site),
        levels_(levels),
        options_(options),
        visit_(visit),
        context_(visit.context()),
        space_(space) {}

  /// These start its flush if it is due. One that this run has written may take older ones' room.
  /// Only the rank that keeps a cache has a baseline.
  void add_written(const Dataset& dataset, std::shared_ptr<const Baseline> baseline);
  void add_recovered(const Dataset& dataset);
  /// For a dataset that has gone straight into the container. Only the leader has a baseline.
  void note_committed(const Dataset& dataset, std::shared_ptr<const Baseline> baseline);
  /// The application could not restart from it. It is left as an earlier run's.
  void pass_over(const std::string& id);
  /// Makes the newest checkpoint due.
  void flush_newest_checkpoint();

  /// Throws ErrorKind::source_changed, once, for a dataset whose files have changed since it was
  /// completed, and gives that up.
  void require_unchanged();
  /// Returns when the caches have room for one more dataset. Throws if the flush that would make
  /// room has failed for good, or the job has to stop. Only the leader has a pace.
  void make_room(const Dataset& next, Pace* pace);
  /// Waits for all flushes. Throws if one has failed; the next call tries it again.
  void await_flushes();
  /// Likewise, and then requires them unchanged, and applies `keep`.
  void wait();
  /// Before they are dropped: takes what the application has left of them out of the caches.
  void hand_over(const Selection& is_chosen);
  /// Takes datasets out of the caches, whether or not they were due.
  void discard(const Selection& is_chosen);

 private:
  enum class State : std::uint8_t { resting, flushing, failed, flushed };
  /// What a rank shares with its flush.
  struct Flush {
    std::stop_source stop;
    Tally tally;
  };
  struct Held {
    Dataset dataset;
    std::uint32_t protection = 0;  ///< How many members of a set may be lost.
    bool is_new = false;  ///< This run wrote it, so its parity files are named as the next one's.
    std::shared_ptr<const Baseline> baseline;
    State state = State::resting;
    std::shared_ptr<Flush> flush;
    std::shared_future<Delivery::End> end;
    std::optional<Error> failure;
    bool is_outdone = false;  ///< By a checkpoint that is in the container.
    std::uint64_t progress = 0;
    std::optional<Instant> progressed;
  };
  class Wait;

  // holdings.cpp
  void add(Held held);
  void start_flush(Held& held);
  void look_at(Held& held, bool wait);
  void look_at_all();
  void excuse_outdone();
  /// Stops its flush, and takes it off the list. Returns its shelf, on the rank that keeps that.
  std::optional<std::string> release(const std::string& id);
  void tidy_container(bool wait);

  // eviction.cpp
  [[nodiscard]] bool is_surplus(const Held& held) const;
  [[nodiscard]] bool has_successor(const Held& held,
                                   const std::function<bool(const Held&)>& counts) const;
  [[nodiscard]] bool has_equal_successor(const Held& held) const;
  void make_way(const Dataset& successor);
  void evict();

  // changes.cpp
  Change find_change(const Held& held);
  void judge_cached(const std::string& id);
  void judge_committed();
  bool withdraw(const Dataset& dataset);

  Peers& peers_;
  const Site& site_;
  const std::vector<Level>& levels_;
  const CheckpointOptions& options_;
  Visit& visit_;
  const Context& context_;
  CacheSpace& space_;
  std::vector<Held> held_;         ///< Oldest first.
  std::optional<Held> committed_;  ///< The latest that bypassed the caches.
  bool is_keep_due_ = false;
  std::vector<std::string> evicted_unflushed_;  ///< Since the last commit. They may have transfers.
  std::vector<std::string> to_cancel_;
  std::shared_future<void> tidying_;
  Background flusher_;
};

/// Cancels the unfinished transfers of a dataset, and frees what they wrote.
void cancel_transfers_of(Container& container, const std::string& id);

}  // namespace railyard::checkpoint
