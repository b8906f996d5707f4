#pragma once

#include <mutex>
#include <optional>

#include "checkpoint/file_assignment.hpp"
#include "checkpoint/restart.hpp"

namespace railyard::checkpoint {

/// A dataset while it is being written: into the cache, or straight into its transfer's folder.
/// Calls are collective, but for those that give paths.
class Output {
 public:
  /// The dataset's sequence is the least that it may get.
  Output(const Setting& setting, Liaison* liaison, Dataset dataset);

  std::string route(const std::string& path);
  std::string folder();

  /// Makes it complete: in the cache, or committed. After an error, abandon() it.
  void complete();
  void abandon();

  [[nodiscard]] const Dataset& dataset() const { return dataset_; }
  [[nodiscard]] bool is_in_place() const { return transfer_.has_value(); }
  /// Of a complete one. Null but on the rank that lists its folder.
  [[nodiscard]] std::shared_ptr<const Baseline> baseline() const { return baseline_; }

 private:
  Share count_files();
  void complete_in_cache(Share share);
  void complete_in_place(Share share);
  void reserve_in_place();
  void settle_sequence();

  Setting setting_;
  Liaison* liaison_;
  Dataset dataset_;
  const Level& level_;
  std::optional<Shelf> shelf_;  ///< In place, it is the transfer's data folder.
  std::optional<Reservation> transfer_;
  std::shared_ptr<Baseline> baseline_;
  std::optional<std::shared_future<std::uint64_t>> sequence_;
  std::unique_ptr<Runtime::Task> pulse_;
  std::mutex mutex_;
  Written written_;
};

}  // namespace railyard::checkpoint
