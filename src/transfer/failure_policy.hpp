// Which errors make a transfer give up one file, and which stop it.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "transfer/transfer.hpp"

namespace railyard {

/// False for an error that the other files would meet too, so that a copy should not go on.
bool concerns_one_file(const Error& error);

/// Judges the errors of one run of a transfer, which must outlive it. Without Transfer::failures,
/// every error stops the run. Thread-safe.
class FailurePolicy {
 public:
  explicit FailurePolicy(const Transfer& transfer) : job_(transfer) {}

  /// Call these two while the error is being handled. They rethrow it unless the run can go on.
  [[nodiscard]] FileFailure source_failure(const Segment& segment, const Error& error) const;
  [[nodiscard]] FileFailure destination_failure(const Segment& segment, const Error& error);

  /// Why the segment is not worth sending, if that is known already.
  [[nodiscard]] std::optional<FileFailure> known_failure_of(const Segment& segment) const;
  /// Makes `failure` the known failure of the other parts of the segment's file.
  void give_up_file(const Segment& segment, const FileFailure& failure);
  /// Call once the destination has taken a file, or is found to have one already.
  void note_stored_file() { has_stored_a_file_ = true; }

 private:
  bool refuses_all(const Error& error);

  const Transfer& job_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, FileFailure> given_up_;  ///< Files in parts, by ordinal.
  std::atomic<std::uint64_t> refusals_ = 0;
  std::atomic<bool> has_stored_a_file_ = false;
};

}  // namespace railyard
