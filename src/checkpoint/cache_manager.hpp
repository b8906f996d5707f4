#pragma once

#include <functional>
#include <vector>

#include "checkpoint/baseline.hpp"
#include "checkpoint/cache_space.hpp"
#include "checkpoint/container_handle.hpp"
#include "checkpoint/flush_session.hpp"
#include "checkpoint/outcome.hpp"
#include "checkpoint/policy.hpp"
#include "checkpoint/recover.hpp"

namespace railyard::checkpoint {

/// Manages the complete datasets in a job's caches: flushes them, detects changes to their files,
/// and evicts them. Every rank has the same list, and all calls are collective. Flushes run on a
/// background thread and make no collective calls.
class CacheManager {
 public:
  using Selection = std::function<bool(const Dataset&)>;

  CacheManager(Collectives& peers, const std::vector<Level>& levels,
               const CheckpointOptions& options, ContainerHandle& handle, CacheSpace& space)
      : peers_(peers),
        levels_(levels),
        options_(options),
        handle_(handle),
        context_(handle.context()),
        space_(space) {}

  /// A dataset that this run has completed.
  struct Completed {
    Dataset dataset;
    /// Null except on the rank that lists the dataset's folder.
    std::shared_ptr<const Baseline> baseline;
    /// Set for a checkpoint from memory, whose files are mapped.
    std::shared_ptr<Outcome> outcome;
    /// If it is valid, this rank's cache is not marked complete before it is ready.
    std::shared_future<void> marking;
  };

  /// Add a dataset that this run has written, or recovered from an earlier run, and start its flush
  /// if one is required. A written dataset may evict flushed ones.
  void add_written(Completed completed);
  void add_recovered(const Dataset& dataset);
  /// Adds a dataset that bypassed the caches and is committed.
  void add_committed(Completed completed);
  /// Gives up a written dataset whose `marking` has failed on some rank.
  void drop_unprotected(const Dataset& dataset);
  /// The newest dataset of this name in the caches.
  [[nodiscard]] std::optional<Dataset> find_by_name(std::string_view name) const;
  /// Starts the dataset's flush, unless it has had one or has been evicted.
  void flush(const std::string& id);
  /// Throws, once for each, if the flush of a checkpoint from memory has failed for good.
  void report_lasting_failures();
  /// Stops tracking a checkpoint that the application could not restart from, unless a flush of it
  /// has been started. Its folder is then treated as left over from an earlier run.
  void release_rejected(const std::string& id);
  /// Starts flushing the newest checkpoint, unless it is flushed or being flushed already.
  void flush_newest_checkpoint();

  /// Throws ErrorKind::source_changed if a dataset's files have changed since it was completed.
  /// Each such dataset is reported once; changes.cpp decides what becomes of it.
  void require_unchanged();
  /// Blocks until the caches have room for `next`. Throws if the flush that would make room has
  /// failed permanently, or if the job has to stop. `policy` is null except on the leader.
  void make_room(const Dataset& next, CheckpointPolicy* policy);
  /// Waits for all flushes. Throws if one has failed; the next call retries that flush.
  void await_flushes();
  /// Calls await_flushes(), with require_unchanged() before and after, and then applies `keep`.
  void wait();
  /// Call last, and not collectively. Removes the flushed datasets from caches below /dev/shm,
  /// whose memory the node's next job needs, and names the others.
  void free_memory();
  /// Call before dropping the chosen datasets. Flushes them, so that their files outlive the
  /// caches. If the application has deleted some of a dataset's files, copies the rest out instead.
  void preserve_files(const Selection& is_chosen);
  /// Copies what is left of a dataset's cached files to the paths that the application named.
  void copy_out(const Dataset& dataset);
  /// Removes the chosen datasets from the caches, even if they still require a flush.
  void discard(const Selection& is_chosen);

 private:
  enum class State : std::uint8_t { idle, flushing, failed, flushed };
  /// State shared between a rank's calling thread and its flush thread.
  struct Flush {
    std::stop_source stop;
    ProgressCounters progress;
  };
  struct Entry {
    Dataset dataset;
    /// How many members of a parity set may be lost.
    std::uint32_t protection = 0;
    /// This run wrote the dataset, so the next dataset can reuse its parity files under their
    /// names.
    bool is_new = false;
    std::shared_ptr<const Baseline> baseline;
    std::shared_ptr<Outcome> outcome;
    std::shared_future<void> marking;
    State state = State::idle;
    std::shared_ptr<Flush> flush;
    std::shared_future<FlushSession::End> end;
    std::optional<Error> failure;
    bool is_failure_reported = false;
    /// A later checkpoint has bypassed the caches and is in the container.
    bool is_superseded = false;
    std::uint64_t moved_bytes = 0;
    std::optional<Instant> last_progress;
  };
  class Wait;

  // cache_manager.cpp
  void add(Entry entry);
  std::vector<Entry>::iterator find(const std::string& id);
  [[nodiscard]] bool has_any(State state) const;
  /// The dataset's folder on the rank that manages its cache, and nothing on other ranks.
  [[nodiscard]] std::optional<std::string> managed_folder(const Dataset& dataset) const;
  void start_flush(Entry& entry);
  void retry_failed_flushes();
  void poll_flush(Entry& entry, bool wait);
  void poll_flushes();
  void clear_superseded_failures();
  /// Stops the dataset's flush and removes its entry. Returns its managed_folder().
  std::optional<std::string> release(const std::string& id);
  /// Like release(), and removes the folder too.
  void remove(const std::string& id);
  void stop_watching(const Selection& is_chosen);
  void prune_container(bool wait);

  // eviction.cpp
  [[nodiscard]] bool is_surplus(const Entry& entry) const;
  [[nodiscard]] bool has_successor(const Entry& entry,
                                   const std::function<bool(const Entry&)>& counts) const;
  [[nodiscard]] bool has_equal_successor(const Entry& entry) const;
  void evict_superseded(const Dataset& successor);
  void accept_successor();
  void evict();

  // changes.cpp
  Change find_change(const Entry& entry);
  void check_cached_for_changes(const std::string& id);
  void check_committed_for_changes();
  bool withdraw(const Dataset& dataset);

  Collectives& peers_;
  const std::vector<Level>& levels_;
  const CheckpointOptions& options_;
  ContainerHandle& handle_;
  const Context& context_;
  CacheSpace& space_;
  std::vector<Entry> entries_;  ///< Oldest first.
  /// The latest dataset that bypassed the caches.
  std::optional<Entry> committed_;
  /// The dataset completed last, until require_unchanged() has seen it. The application may still
  /// be writing it, so no checkpoint's only copy is given up for it.
  std::optional<Dataset> unconfirmed_;
  bool is_prune_pending_ = false;
  /// Ids of datasets evicted without a flush since the last commit. They may have open transfers.
  std::vector<std::string> evicted_unflushed_;
  std::vector<std::string> to_cancel_;
  std::shared_future<void> pruning_;
  TaskGroup flusher_;
};

/// Cancels the unfinished transfers of a dataset, and frees what they wrote.
void cancel_transfers_of(Container& container, const std::string& id);

}  // namespace railyard::checkpoint
