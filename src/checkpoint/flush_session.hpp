#pragma once

#include <functional>

#include "checkpoint/adoption.hpp"
#include "checkpoint/cache.hpp"
#include "container/ops/save_session.hpp"

namespace railyard::checkpoint {

/// One process's work on copying a dataset from the caches into the container. A job's flush and a
/// scavenge both consist of these sessions, and may run at the same time.
///
/// Each part is sent by the sessions that can read its cache, and gets an index. A session that
/// finds every part's index merges them and commits.
class FlushSession final : public PolledSession {
 public:
  struct Setup {
    const Dataset& dataset;
    /// `cached` and `part` are both set, unless this process can read none of the dataset.
    const CachedDataset* cached = nullptr;
    std::optional<std::uint32_t> part;
    /// This process's rank among those that send `part`. A `team_size` of 0 means unknown.
    std::uint32_t team_rank = 0;
    std::uint32_t team_size = 0;
    std::uint64_t bytes_per_second = 0;
    /// Called after this process has sent `part`. It may throw to keep the part out of any commit.
    std::function<void()> check_source;
    bool defers_keep = false;  ///< See publish().
    IfGone if_gone = IfGone::create;
  };
  using Work = std::function<void(FlushSession&)>;

  enum class End : std::uint8_t { committed, committed_before, unfinished };

  /// Begins the dataset's transfer or joins it, and runs `work` as PolledSession::run() does.
  static End run(Container& container, const Setup& setup, Context& context, const Work& work);

  FlushSession(Container& container, const Container::BeginResult& begun, const Setup& setup,
               const Work& work, Context& context);

  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] std::string part_heartbeat_key(std::uint32_t part) const;

  /// Sends a part, and returns once it has an index. `files_of_ranks` is called only if no worker
  /// has planned the part yet. `source` has the files below CachedDataset::files.
  void flush_part(std::uint32_t part, Source& source,
                  const std::function<std::vector<RankFiles>()>& files_of_ranks);
  /// Sends the part in this process's cache, if any. Throws ErrorKind::damaged if some of it is
  /// missing or corrupt.
  void flush_own_part();

  std::optional<TreeRef> index_of(std::uint32_t part);
  /// If every part has an index, commits or waits for another worker to, and returns true. Stops at
  /// the first part with no index, so each sender makes few requests even with thousands of parts.
  bool try_commit();

 private:
  void work() override { work_(*this); }
  void send_heartbeats(Heartbeat& heartbeat) override;
  bool gives_up_after(const Error& error) override;
  bool follows_successor() override;
  void finish(const VersionRecord& version) override;
  void merge_and_commit();

  const Setup& setup_;
  const Work& work_;
  std::map<std::uint32_t, TreeRef> indexes_;
  bool is_announced_ = false;  ///< Only the heartbeat's thread uses it.
};

/// Finishes a dataset's commit: creates links at the application's paths, and frees the versions
/// that it supersedes. With `defers_keep`, the container's `keep` is not applied; a live job
/// applies it later, once it has seen the dataset unchanged.
void publish(Container& container, const VersionRecord& version, bool defers_keep = false);

/// Calls publish() for the recent versions whose job died before it had created their links.
void finish_publishing(Container& container, const std::vector<VersionRecord>& versions);

/// Whether the container has or once had the dataset, or has a later version of the same name.
bool is_flushed_or_superseded(const Container& container, const Dataset& dataset);

/// The sequence of the newest version with bytes that a job could restart from, or 0.
std::uint64_t newest_restart_point(const Container& container);

}  // namespace railyard::checkpoint
