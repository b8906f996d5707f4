#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/client.hpp"
#include "railyard/error.hpp"
#include "railyard/group.hpp"

namespace railyard {

/// How cached files outlive the loss of nodes.
enum class Redundancy : std::uint8_t {
  single,        ///< No redundancy.
  partner,       ///< A second copy, in the next failure group of a set.
  xor_parity,    ///< Any one member of a set may be lost.
  reed_solomon,  ///< Any `set_failures` members of a set may be lost.
};

/// One way of keeping datasets. `cache` and `failure_group` are each rank's own.
struct CacheLevel {
  std::string cache = "/dev/shm";
  std::uint32_t cache_size = 1;  ///< Checkpoints kept there, beside the one being written.
  bool bypass = false;           ///< Write straight into the container, if that is a folder.
  /// If unset, XOR where there are nodes enough, with no warning where there are not.
  std::optional<Redundancy> redundancy;
  std::uint32_t set_size = 8;
  std::uint32_t set_failures = 2;
  std::string failure_group;  ///< Names what fails together with this rank; its node by default.
  /// A checkpoint takes the level with the largest interval that divides its number.
  std::uint32_t interval = 1;
  bool for_output = false;  ///< Outputs take this level.
};

/// Rank 0's options hold for all ranks, except those that are marked as each rank's own.
struct CheckpointOptions {
  std::string container;  ///< If empty, RAILYARD_CONTAINER, or else the prefix.
  /// The folder that all the application's files lie below; the working folder by default.
  std::string prefix;
  std::vector<CacheLevel> levels{CacheLevel{}};

  /// Every Nth checkpoint is flushed, and the last one by finish(). With 0, only outputs are.
  std::uint32_t flush_every = 1;
  bool flush_in_background = true;
  std::uint64_t flush_bytes_per_second = 0;  ///< For the whole job; 0 for no limit.
  std::uint32_t keep = 0;                    ///< Checkpoints kept in the container; 0 for all.

  /// If the cache is full of checkpoints that await their flush, the oldest makes room for a new
  /// one and is never stored. Otherwise start_output() waits. Outputs are never evicted unflushed.
  bool evict_unflushed = false;

  bool allow_empty = false;  ///< Otherwise a checkpoint whose files hold no bytes is refused.
  OutsideLinks outside_links = OutsideLinks::refuse;

  bool fetch = true;            ///< Restart from the container too, not only from the cache.
  bool global_restart = false;  ///< Any rank may read any file, even with as many ranks as before.
  bool purge_cache = false;     ///< Begin by removing this container's datasets from the cache.
  /// Restart from this checkpoint, or from plain files in or below the prefix. It is ignored once a
  /// run has made a checkpoint with the same value.
  std::string current;

  /// The rules of need_checkpoint(), each off at 0. A checkpoint is needed on every Nth call; once
  /// the period has passed; and as often as keeps checkpoints within this percentage of the run.
  std::uint32_t checkpoint_calls = 0;
  std::chrono::duration<double> checkpoint_period{0};
  double checkpoint_overhead = 0;

  /// should_exit() returns true from `halt_margin` before `end_time` on.
  std::optional<Timestamp> end_time;
  std::chrono::seconds halt_margin{0};

  /// A flush sends only the blocks that the version before lacks. The cache cannot be bypassed.
  bool incremental = false;
  /// A restart from the container is read through folder(). Each node then gets all the files at
  /// once, and the store is read only once for all of them.
  bool restarts_from_folder = false;
};

/// What a dataset is for. One that is only a checkpoint may be dropped unflushed; an output may
/// not.
enum class Purpose : std::uint8_t { checkpoint = 1, output = 2, both = 3 };

/// The caller's memory, for a whole file of a checkpoint.
struct BufferToFill {
  std::string path;
  std::span<char> bytes;
};

namespace checkpoint {
class Outcome;
}
namespace internal {
struct CheckpointAccess;
}

/// How far a checkpoint from memory has come. Its calls are not collective, and are thread-safe.
class RAILYARD_API SavedCheckpoint {
 public:
  explicit SavedCheckpoint(std::shared_ptr<checkpoint::Outcome> outcome)
      : outcome_(std::move(outcome)) {}

  [[nodiscard]] std::string name() const;
  /// It has its checksums and parity, so a restart on these nodes finds it.
  [[nodiscard]] bool is_protected() const;
  /// It has been committed to the container. This may ask the store.
  [[nodiscard]] bool is_durable() const;
  /// Why it has been given up, or why its last flush failed, as far as this rank knows.
  [[nodiscard]] std::optional<Error> failure() const;

 private:
  friend class Checkpointer;
  std::shared_ptr<checkpoint::Outcome> outcome_;
};

/// Lets a job write checkpoints at the speed of its cache, and restart from the newest whole one.
///
///     Checkpointer job(options, group);
///     while (const auto name = job.have_restart()) {
///       job.start_restart();
///       if (job.complete_restart(read_state(job.route(*name + "/state")))) break;
///     }
///     job.start_output("step-100");
///     job.complete_output(write_state(job.route("step-100/state")));
///     job.finish();
///
/// Calls are collective, but for route() and folder(), and throw the same Error on all ranks. Only
/// route() may be called from several threads.
///
/// A checkpoint gets its checksums and parity in the background, where the group allows that. If
/// that fails, the checkpoint is dropped, and the next call throws.
class RAILYARD_API Checkpointer {
 public:
  /// With no group, the job is this process alone. Finishes the flushes that an earlier run left
  /// pending.
  explicit Checkpointer(const CheckpointOptions& options, std::shared_ptr<Group> group = nullptr,
                        Settings settings = {}, Client::NoticeHandler on_notice = {});
  Checkpointer(Checkpointer&&) noexcept;
  Checkpointer& operator=(Checkpointer&&) noexcept;
  /// Not collective. Waits until the last checkpoint is protected, and stops the flushes under way,
  /// which the next run or a scavenge finishes.
  ~Checkpointer();

  /// Checkpoints this rank's buffers, and returns once they are copied. No two ranks may give the
  /// same path. Rank 0's attributes go to the version. Also throws, once, for an earlier save()
  /// whose flush has failed in a way that waiting cannot mend.
  SavedCheckpoint save(std::string_view name, const std::vector<NamedBuffer>& buffers,
                       const AttributeMap& attributes = {});
  /// Fills the buffers, checked, from the newest whole checkpoint, or else from the named version.
  /// Any rank may ask for any file. Returns its name, or nullopt on a first run. Fails as
  /// have_restart() does, and with ErrorKind::invalid for a buffer that is not of its file's size.
  std::optional<std::string> load(const std::vector<BufferToFill>& buffers,
                                  std::string_view name = {});

  /// Returns the name, which is "dataset.N" if none is given, or `unnamed_stem` and N. A name that
  /// comes again supersedes the old dataset. Waits while the cache is full of unflushed datasets.
  /// Fails if have_restart() has failed. Like wait() and finish(), it throws
  /// ErrorKind::source_changed, once, for a dataset whose files have changed since its completion.
  std::string start_output(std::string_view name = {}, Purpose purpose = Purpose::checkpoint,
                           std::string_view unnamed_stem = "dataset.");
  /// Returns false, and drops the dataset, unless every rank passes true.
  bool complete_output(bool valid = true);

  /// Returns the name of the newest checkpoint that is whole, which has been made ready and
  /// checked. Returns nullopt only on a first run, or once the job has restarted or begun an
  /// output. If there were checkpoints and none is usable, it throws ErrorKind::damaged, unless
  /// `start-afresh` is set.
  std::optional<std::string> have_restart();
  std::string start_restart();
  /// Returns false unless every rank passes true. have_restart() then offers an older checkpoint.
  bool complete_restart(bool valid = true);

  /// Returns the path to open for a file, which is named absolutely or from the working folder. In
  /// an output, this adds the file and makes its folders. In a restart it also takes a bare base
  /// name, and throws ErrorKind::not_found for a file that the checkpoint lacks. At other times it
  /// calls unshare() and returns the name itself.
  std::string route(std::string_view name);
  /// Makes a path that the application has named safe to write to: a link to a version's file is
  /// replaced with a copy. Throws ErrorKind::invalid for a path in a version's own folder. It needs
  /// no job.
  static void unshare(std::string_view name);
  /// Returns the folder that stands for the prefix. In an output, all that is put in it belongs to
  /// the dataset. In a restart, it holds the files that this rank wrote; or all files, if another
  /// number of ranks wrote the checkpoint or `global_restart` is set.
  std::string folder();

  bool need_checkpoint();
  /// Whether the job's time is nearly up, or `railyard halt` has asked it to stop.
  bool should_exit();

  /// Offers no checkpoint newer than this one for a restart.
  void set_current(std::string_view name);
  /// Forgets a dataset, but leaves its files at the paths that the application named. Those
  /// that the application has deleted stay gone. A dataset that is not stored as plain files is
  /// restored there first.
  void drop(std::string_view name);
  void remove(std::string_view name);

  /// Returns when the last checkpoint has its checksums and parity.
  void wait_until_protected();
  /// Flushes the checkpoint even if that is not due, and returns when it has committed.
  void wait_until_durable(const SavedCheckpoint& saved);
  /// Returns when all the flushes that are due have committed.
  void wait();
  /// Like wait(), but first makes the last checkpoint due for a flush, unless `flush_every` is 0.
  void finish();

 private:
  friend struct internal::CheckpointAccess;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace railyard
