#include "io/budget.hpp"

#include <algorithm>
#include <utility>

namespace railyard {

std::uint64_t Budget::Share::limit_bytes() const {
  return std::min(own_bytes_, budget_.left_by(budget_.shared_bytes_ - held_bytes_)) / 4 * 3;
}

void Budget::Share::hold(std::uint64_t bytes) {
  const std::lock_guard lock(budget_.mutex_);
  budget_.shared_bytes_ += bytes - std::exchange(held_bytes_, bytes);
  budget_.buffers_.set_budget(budget_.left_by(budget_.shared_bytes_));
}

void Budget::set_total(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  total_bytes_ = bytes;
  buffers_.set_budget(left_by(shared_bytes_));
}

std::uint64_t Budget::left_by(std::uint64_t held_bytes) const {
  const std::uint64_t total = total_bytes_;
  return total - std::min(total, held_bytes);
}

}  // namespace railyard
