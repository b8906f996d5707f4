#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "container/format/record.hpp"
#include "container/gc/live_set.hpp"
#include "transfer/plan.hpp"

// Users may put files in a transfer's folder of plain files, so it is never removed whole. The
// index says which files in it are Railyard's. Until there is an index, in S3 the transfer id on
// each object says so, and in a file system an intent list (stored as "inventory/").
namespace railyard {

/// Durably lists the files that the plan will write. Call it before the first of them is written.
/// `node` is as in VersionSink::Setup.
void write_intent_list(Store& store, const PendingVersion& transfer, const Plan& plan,
                       std::optional<std::uint32_t> node, Runtime& runtime);
/// Removes the intent list. Call it once the transfer has been committed.
void remove_intent_list(Store& store, const PendingVersion& transfer);

/// Remove the plain files of a version, unless they are live, and those of an unfinished transfer.
/// Both also remove temporary files, and the folders that they leave empty.
void remove_plain_files(Store& store, const VersionRecord& version, const IsLive& is_live,
                        Runtime& runtime);
void remove_unfinished_files(Store& store, const PendingVersion& transfer);

/// The plain files that one worker may have written. A worker may notice a cancellation only after
/// the canceller has deleted the intent list, so each worker removes its own files. Thread-safe.
class WrittenFiles {
 public:
  /// Tracks the whole plan of a lone worker. The plan must outlive this object.
  void track(const Plan& plan) { whole_ = &plan; }
  /// Wraps a team's plan, to track each batch that this worker reads from it. The returned plan
  /// must not outlive this object.
  std::unique_ptr<Plan> track(std::unique_ptr<Plan> plan, Store& store,
                              const PendingVersion& transfer, std::optional<std::uint32_t> node,
                              ProgressCounters& counters);

  void remove_files(Store& store, const PendingVersion& transfer, Runtime& runtime);

 private:
  const Plan* whole_ = nullptr;
  std::mutex mutex_;
  SpillVector frames_;
  std::vector<std::optional<std::uint32_t>> nodes_;  ///< The node of each of `frames_`.
};

}  // namespace railyard
