#include "fs/quota_tracker.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/object_class.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"
#include "railyard/file_system.hpp"

namespace railyard::fs {
namespace {

// Measuring the pool's usage is costly: it opens every container of the pool.
constexpr Duration measured_every = 10s;
constexpr Duration max_age_of_space = 1s;
constexpr std::uint64_t no_quota = ~0ULL;

}  // namespace

std::uint64_t QuotaTracker::stored_bytes(std::uint64_t bytes) const {
  return (object_class_.empty() ? ObjectClass{} : ObjectClass::parse(object_class_))
      .stored_bytes(bytes);
}

void QuotaTracker::measure() {
  // In this order, a commit in between is counted twice rather than not at all.
  const std::uint64_t own = stored_bytes(uncommitted_());
  const Quota quota = quota_of(store_).value_or(Quota{no_quota});
  quota_bytes_ = quota.bytes;
  left_bytes_ = quota.bytes - std::min(quota.bytes, quota.used_bytes + own);
  measured_ = context_.runtime.now();
}

std::optional<QuotaSpace> QuotaTracker::space() {
  const std::lock_guard lock(mutex_);
  if (pool_of(store_) == nullptr) return std::nullopt;
  if (context_.runtime.now() - measured_ > max_age_of_space) measure();
  return quota_bytes_ == no_quota ? std::nullopt
                                  : std::optional(QuotaSpace{quota_bytes_, left_bytes_});
}

void QuotaTracker::charge(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const Pool* pool = bytes > 0 ? pool_of(store_) : nullptr;
  if (pool == nullptr) return;

  const std::uint64_t wanted = stored_bytes(bytes);
  if (wanted > left_bytes_ || context_.runtime.now() - measured_ > measured_every) measure();
  if (wanted > left_bytes_) {
    throw FileError(
        ErrorKind::no_space,
        printable(fmt::format("cannot write to {}: the pool {} has reached its quota of {}; remove "
                              "files or versions, and run railyard prune",
                              store_.url(""), pool->location.text(), format_size(quota_bytes_))),
        EDQUOT);
  }
  left_bytes_ -= wanted;
}

}  // namespace railyard::fs
