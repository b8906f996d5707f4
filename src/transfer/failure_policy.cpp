#include "transfer/failure_policy.hpp"

#include "store/file_refusal.hpp"
#include "store/foreign_endpoint.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t refusals_per_probe = 64;
constexpr std::uint64_t max_invalid_objects_before_a_write = 100;

}  // namespace

bool concerns_one_file(const Error& error) {
  return error.kind() != ErrorKind::cancelled && error.kind() != ErrorKind::unavailable &&
         error.kind() != ErrorKind::unsupported && !is_foreign_endpoint(error);
}

FileFailure FailurePolicy::source_failure(const Segment& segment, const Error& error) const {
  if (job_.failures == nullptr || !concerns_one_file(error) || segment.sources.empty()) throw;
  const Extent& source = segment.sources.front();
  return FileFailure::of(job_.sources.at(source.targets.at(0))->url(source.key), error);
}

FileFailure FailurePolicy::destination_failure(const Segment& segment, const Error& error) {
  const std::string& path = segment.entry.path;
  if (job_.failures == nullptr || !is_file_refusal(error) || path.empty() || refuses_all(error))
    throw;
  return FileFailure::of(job_.destination->url(path), error);
}

// A forbidden folder and bad credentials give the same error, so a write of bookkeeping tells
// them apart. That lacks a user's headers for data, such as a misspelt storage class.
bool FailurePolicy::refuses_all(const Error& error) {
  if (error.kind() == ErrorKind::conflict) return false;
  const std::uint64_t earlier = refusals_++;
  if (error.kind() == ErrorKind::invalid && !job_.destination->traits().file_system &&
      !has_stored_a_file_ && earlier >= max_invalid_objects_before_a_write)
    return true;
  const auto probe = [&] {
    const std::string key = job_.work_folder + "probe";
    job_.destination->put_unsynced(key, "");
    // The refusal may have been to read an earlier run's record of an upload.
    if (job_.resumed) job_.destination->get(key);
  };
  return earlier % refusals_per_probe == 0 && catch_refusal(true, probe).has_value();
}

std::optional<FileFailure> FailurePolicy::known_failure_of(const Segment& segment) const {
  if (job_.failures == nullptr) return std::nullopt;
  if (auto obstacle = job_.sink.obstacle_for(segment)) return obstacle;
  const std::lock_guard lock(mutex_);
  const auto found = given_up_.find(segment.ordinal);
  return found != given_up_.end() ? std::optional(found->second) : std::nullopt;
}

void FailurePolicy::give_up_file(const Segment& segment, const FileFailure& failure) {
  const std::lock_guard lock(mutex_);
  given_up_.emplace(segment.ordinal, failure);
}

}  // namespace railyard
