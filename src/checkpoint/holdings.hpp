#pragma once

#include <functional>
#include <map>
#include <vector>

#include "checkpoint/delivery.hpp"
#include "checkpoint/recover.hpp"
#include "checkpoint/site.hpp"

namespace railyard::checkpoint {

/// The complete datasets that a job has in its caches: flushes them, and evicts them. Every rank
/// has the same list, and all calls are collective. Flushes use no group.
class Holdings {
 public:
  Holdings(Peers& peers, const Site& site, const std::vector<Level>& levels,
           const CheckpointOptions& options, const Context& context)
      : peers_(peers), site_(site), levels_(levels), options_(options), context_(context) {}

  /// A shelf that is not this run's. It goes once the run has completed a checkpoint.
  void inherit(std::string folder) { inherited_.push_back(std::move(folder)); }

  /// Takes that back.
  void spare(const Dataset& dataset) {
    std::erase(inherited_, levels_[dataset.level].cache.folder_of(dataset));
  }

  /// Starts its flush if it is due. With `is_new`, it may take older ones' room.
  void add(const Dataset& dataset, bool is_new);
  /// For a dataset that has gone straight into the container.
  void note_committed(const Dataset& dataset);
  /// The application could not restart from it. It is left as an earlier run's.
  void pass_over(const std::string& id);
  /// Makes the newest checkpoint due.
  void flush_newest_checkpoint();
  /// Waits for flushes that keep more in a cache than it is meant to hold.
  void make_room(const Dataset& next);
  /// Waits for all flushes. Throws if one has failed; the next call tries it again.
  void wait();
  /// Makes these due, and then waits.
  void flush(const std::function<bool(const Dataset&)>& is_chosen);
  /// Takes datasets out of the caches, whether or not they were due.
  void discard(const std::function<bool(const Dataset&)>& is_chosen);
  /// Returns when all the space of evicted datasets is free. Not collective.
  void free_evicted();

 private:
  enum class State : std::uint8_t { resting, flushing, failed, flushed };
  struct Held {
    Dataset dataset;
    bool is_new = false;  ///< This run wrote it, so its parity files are named as the next one's.
    State state = State::resting;
    std::shared_future<Delivery::End> flush;
    std::optional<Error> failure;
    bool is_outdone = false;  ///< By a checkpoint that is in the container.
  };

  void start_flush(Held& held);
  void look_at(Held& held, bool wait);
  void look_at_all();
  void excuse_outdone();
  [[nodiscard]] bool is_surplus(const Held& held) const;
  void make_way(const Dataset& successor);
  void evict();
  void remove(const std::string& folder, void (Shelf::*removal)() const = &Shelf::remove);
  void await_removals() const;

  Peers& peers_;
  const Site& site_;
  const std::vector<Level>& levels_;
  const CheckpointOptions& options_;
  const Context& context_;
  std::vector<Held> held_;  ///< Oldest first.
  std::vector<std::string> inherited_;
  std::map<std::uint32_t, std::string> stripped_;  ///< By level: a shelf that is only parity files.
  std::shared_future<void> removal_;
  Background remover_;
  Background flusher_;
};

/// Applies a job's own limit on the checkpoints in its container.
void keep_newest(Container& container, std::uint32_t count);

}  // namespace railyard::checkpoint
