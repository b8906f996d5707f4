#pragma once

#include <mutex>
#include <optional>

#include "checkpoint/file_assignment.hpp"
#include "checkpoint/restart.hpp"
#include "cluster/heartbeat.hpp"

namespace railyard::checkpoint {

/// A dataset that is being written, either into the cache or *in place*: straight into the folder
/// of its transfer in the container. Calls are collective, except route(), folder() and the
/// getters.
class Output {
 public:
  /// `dataset.sequence` is a lower bound: the log may assign a higher one.
  Output(const JobContext& job, AsyncLogClient* log_client, Dataset dataset);

  std::string route(const std::string& path);
  std::string folder();

  /// Completes the dataset in the cache or, if it is in place, commits it. If this throws, call
  /// abandon().
  void complete();
  void abandon();

  [[nodiscard]] const Dataset& dataset() const { return dataset_; }
  [[nodiscard]] bool is_in_place() const { return transfer_.has_value(); }
  /// The completed dataset's baseline. Null except on the rank that lists the dataset's folder.
  [[nodiscard]] std::shared_ptr<const Baseline> baseline() const { return baseline_; }

 private:
  RankFiles count_files();
  void complete_in_cache(RankFiles rank_files);
  void complete_in_place(RankFiles rank_files);
  void begin_in_place();
  void await_sequence();

  JobContext job_;
  AsyncLogClient* log_client_;
  Dataset dataset_;
  const Level& level_;
  /// For a dataset in place, this is the transfer's data folder.
  std::optional<CachedDataset> cached_;
  std::optional<PendingVersion> transfer_;
  std::shared_ptr<Baseline> baseline_;
  std::optional<std::shared_future<std::uint64_t>> sequence_;
  std::optional<Heartbeat> heartbeat_;
  std::mutex mutex_;
  Written written_;
};

}  // namespace railyard::checkpoint
