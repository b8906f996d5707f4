#pragma once

#include <mutex>
#include <optional>

#include "checkpoint/file_assignment.hpp"
#include "checkpoint/mapped_files.hpp"
#include "checkpoint/restart.hpp"
#include "cluster/heartbeat.hpp"

namespace railyard::checkpoint {

/// A dataset that is being written, either into the cache or *in place*: straight into the folder
/// of its transfer in the container. It ends with close() and protect(), or with abandon(), which
/// must also follow if one of those throws.
class Output {
 public:
  /// Collective. `dataset.sequence` is a lower bound: the log may assign a higher one. `outcome` is
  /// set for a checkpoint from memory.
  Output(const JobContext& job, AsyncLogClient* log_client, Dataset dataset,
         std::shared_ptr<Outcome> outcome);

  // These add files, and are not collective.
  std::string route(const std::string& path);
  std::string folder();
  std::vector<std::shared_ptr<internal::MappedFile>> map(
      MappedFiles& mapped, const std::vector<internal::FileSize>& files);
  void put(const std::string& path, std::string_view bytes);

  /// Collective. Fixes which files the dataset has, and makes them durable.
  void close();
  /// Collective. Completes the dataset in the cache or, if it is in place, commits it.
  void protect();
  /// Collective.
  void abandon();
  /// Keeps a restart away from the dataset until it is abandoned.
  void invalidate() const;
  /// Runs a collective step that reads the files. If it fails as they have changed, says that.
  void blaming_changes(const std::function<void()>& step);

  // In place of protect(), for a dataset with no parity, these three need no group after the first.
  void prepare_to_protect_apart();
  void write_manifest();
  /// For the rank that manages the cache. Waits for the manifests of the cache's other ranks.
  void mark_cache(const std::stop_token& stop);

  [[nodiscard]] const Dataset& dataset() const { return dataset_; }
  [[nodiscard]] Instant began() const { return began_; }
  [[nodiscard]] const Level& level() const { return level_; }
  [[nodiscard]] bool is_in_place() const { return transfer_.has_value(); }
  [[nodiscard]] const std::shared_ptr<Outcome>& outcome() const { return outcome_; }
  [[nodiscard]] CacheManager::Completed completed() const {
    return {dataset_, baseline_, outcome_};
  }

 private:
  /// The dataset's place in its container's history.
  struct Position {
    std::uint64_t sequence = 0;
    std::string container_id;

    static void fields(auto& self, auto& codec) { codec(self.sequence, self.container_id); }
  };

  void add_path(const std::string& path);
  void count_files();
  void require_unchanged();
  [[nodiscard]] bool is_routed();
  void prepare_cache();
  void complete_in_place();
  void begin_in_place();

  JobContext job_;
  Instant began_ = job_.handle.context().runtime.now();
  AsyncLogClient* log_client_;
  Dataset dataset_;
  std::shared_ptr<Outcome> outcome_;
  const Level& level_;
  /// For a dataset in place, this is the transfer's data folder.
  std::optional<CachedDataset> cached_;
  std::optional<PendingVersion> transfer_;
  std::shared_ptr<Baseline> baseline_;
  RankFiles rank_files_;
  std::optional<std::shared_future<Position>> sequence_;
  std::optional<Heartbeat> heartbeat_;
  std::mutex mutex_;
  Written written_;
};

/// Throws ErrorKind::invalid unless a buffer may have this path in a checkpoint.
void require_buffer_path(const std::string& path);

}  // namespace railyard::checkpoint
