#pragma once

#include <map>
#include <set>

#include "checkpoint/cache_manager.hpp"
#include "checkpoint/restart_candidates.hpp"
#include "checkpoint/restart_files.hpp"
#include "checkpoint/shared_reader.hpp"

namespace railyard::checkpoint {

/// References to the members of a Job that Restart and Output use.
struct JobContext {
  Collectives& peers;
  const CheckpointOptions& options;
  const std::vector<Level>& levels;
  ContainerHandle& handle;
  CacheSpace& space;
  CacheManager& cache_manager;
};

/// The highest numbers that earlier runs have used.
struct Counts {
  std::uint64_t sequence = 0;
  std::uint64_t dataset = 0;
  std::uint64_t checkpoint = 0;
  /// `sequence` is known to come from the log.
  bool sequence_is_durable = false;
  std::string container_id;

  void add(const DatasetTag& tag) {
    dataset = std::max(dataset, tag.number);
    checkpoint = std::max(checkpoint, tag.checkpoint_number);
  }
  static void fields(auto& self, auto& codec) {
    codec(self.sequence, self.dataset, self.checkpoint, self.sequence_is_durable,
          self.container_id);
  }
};

/// Finds the datasets that earlier runs have left in the caches and the container, and chooses the
/// checkpoint to restart from. Calls are collective. Choosing changes nothing that another run
/// could restart from.
class Restart {
 public:
  struct Offer {
    std::string name;
    std::string origin;
    std::uint64_t checkpoint_number = 0;
    std::unique_ptr<RestartFiles> files;   ///< For Access::files.
    std::unique_ptr<SharedReader> reader;  ///< For Access::ranges.
    std::uint64_t bytes = 0;
    bool is_cached = false;
  };
  /// Files are checked before they are offered, and ranges as they are read.
  enum class Access : std::uint8_t { files, ranges };

  /// Also resumes the flushes that earlier runs left pending.
  Restart(const JobContext& job, AsyncLogClient* log_client);

  [[nodiscard]] const Counts& counts() const { return counts_; }
  /// The newest intact checkpoint, ready to be read. Null on a first run, and after close().
  Offer* offer(Access access);
  /// The dataset or version of this name, for Access::ranges. It may be called at any time, and
  /// changes nothing of what offer() gives.
  Offer offer_named(const std::string& name);
  /// Records why the offered checkpoint has not been read. It will be offered again.
  void note_failure(const Error& error) { failure_ = error; }
  void reject();
  /// Records that an outage kept the offered checkpoint from being read. As the checkpoint itself
  /// may be intact, no older one is offered.
  void give_up(const Error& outage);
  /// Records that a load by name has failed, or the like. If no restart follows, the job would
  /// start from nothing.
  void note_failed_attempt(std::string reason);
  /// Throws if the job's latest request for a restart failed. An application that ignored the
  /// failure would start from nothing, and its checkpoints would push out the real ones.
  void require_no_failure();
  /// Call before making room for `next`. Hands to the CacheManager those checkpoints of earlier
  /// runs that `next` cannot replace, so that its rules of eviction cover them. A checkpoint closes
  /// the restart, and an output does not.
  void begin_dataset(const Dataset& next);
  /// Hands an earlier run's dataset to the CacheManager, or flushes it, if it is only in the
  /// caches.
  void take_over(const std::string& name);
  void set_current(const std::string& name);
  void forget(const std::string& name);
  /// After this call, offer() returns null.
  void close();
  /// Throws if offer() returns null only because of close().
  void require_first_run();

 private:
  /// What one rank finds in the caches that it manages.
  struct CacheListing {
    std::vector<Dataset> datasets;
    std::vector<std::string> unprotected_attempts;
    std::vector<std::string> saved_ids;
    bool has_damaged_marker = false;

    static void fields(auto& self, auto& codec) {
      codec(self.datasets, self.unprotected_attempts, self.saved_ids, self.has_damaged_marker);
    }
  };

  /// What the leader makes of all listings.
  struct Findings {
    Counts counts;
    std::vector<Dataset> pending;  ///< They still need a flush. Oldest first.
    std::vector<Dataset> foreign;  ///< Those that were never flushed; see adoption.hpp.

    static void fields(auto& self, auto& codec) { codec(self.counts, self.pending, self.foreign); }
  };

  CacheListing list_cached_datasets();
  Findings find_candidates(const std::vector<CacheListing>& listings, AsyncLogClient& log_client);
  void resume_flushes(const std::vector<Dataset>& pending);
  bool take_over(const Dataset& dataset);
  std::optional<Dataset> recover_cached(const Dataset& dataset);
  VersionRecord flush_first(const Dataset& dataset);
  std::unique_ptr<RestartFiles> prepare(const Candidate& candidate);
  bool copies_to_every_cache(const PendingVersion& checkpoint);
  std::unique_ptr<SharedReader> reader_for(const Candidate& candidate);
  Offer offer_of(const Candidate& candidate, Access access);
  void warn(const std::string& message) const;

  JobContext job_;
  Counts counts_;
  RestartCandidates candidates_;
  /// Leader only: the cached datasets that the container lacked at the start. Oldest first.
  std::vector<Dataset> unflushed_;
  bool has_closed_on_checkpoints_ = false;
  bool has_begun_checkpoint_ = false;
  bool is_closed_ = false;
  std::string failed_attempt_;

  std::optional<Error> failure_;
  std::map<std::string, Dataset> recovered_;
  /// The outputs in the caches that this rank manages, each with its folder.
  std::vector<std::pair<std::string, Dataset>> outputs_;
  std::vector<Dataset> lost_outputs_;
  /// Ids of datasets with a resumed flush. An output is not lost if another of its attempts is
  /// here.
  std::set<std::string> saved_;
  std::set<std::string> unusable_ids_;  ///< take_over() has failed for them.
  std::optional<Offer> offer_;
};

}  // namespace railyard::checkpoint
