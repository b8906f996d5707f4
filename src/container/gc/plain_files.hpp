#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "container/format/record.hpp"
#include "transfer/plan.hpp"

// A transfer's folder of plain files is open to users, so it is never removed whole. What is
// Railyard's there is told by the index. Until there is one, it is told in S3 by the transfer's
// mark on each object, and in a file system by an inventory.
namespace railyard {

/// Lists the files that the plan will write, durably. For before the first of them is written.
/// `node` is as in IndexLedger::Setup.
void take_inventory(Store& store, const Reservation& transfer, const Plan& plan,
                    std::optional<std::uint32_t> node, Runtime& runtime);
/// For once the transfer has been committed.
void drop_inventory(Store& store, const Reservation& transfer);

/// These also remove temporary files, and the folders that they leave empty.
void remove_plain_files(Store& store, const VersionRecord& version, Runtime& runtime);
void remove_unfinished_files(Store& store, const Reservation& transfer);

/// What one worker may have written. Workers hear late of a cancellation, when whoever cancelled
/// has used the inventory up, so each clears up after itself. Thread-safe.
class Trail {
 public:
  /// A lone worker's plan, which must outlive this.
  void follow(const Plan& plan) { whole_ = &plan; }
  /// A team's plan. Of the one that it returns, which must not outlive this, each batch that is
  /// read is kept.
  std::unique_ptr<Plan> follow(std::unique_ptr<Plan> plan, Store& store,
                               const Reservation& transfer, std::optional<std::uint32_t> node,
                               Tally& tally);

  void remove_files(Store& store, const Reservation& transfer, Runtime& runtime);

 private:
  const Plan* whole_ = nullptr;
  std::mutex mutex_;
  Spool frames_;
  std::vector<std::optional<std::uint32_t>> nodes_;  ///< Of each frame.
};

}  // namespace railyard
