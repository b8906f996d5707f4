#include "io/spill_vector.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "io/unnamed_file.hpp"

namespace railyard {

void SpillVector::append(std::string_view item) {
  const std::uint64_t start = ends_.empty() ? 0 : ends_.back();
  if (!file_ && start + item.size() > memory_bytes_) {
    file_ = create_unnamed_file(file_name_);
    file_.write_at(0, std::exchange(memory_, {}), file_name_);
  }
  if (file_) {
    file_.write_at(start, item, file_name_);
  } else {
    memory_ += item;
  }
  ends_.push_back(start + item.size());
}

std::string SpillVector::at(std::size_t index) const {
  const std::uint64_t start = index == 0 ? 0 : ends_.at(index - 1);
  const std::uint64_t length = ends_.at(index) - start;
  if (!file_) return memory_.substr(start, length);
  std::string item(length, '\0');
  if (file_.read_at(start, item, file_name_) != length) fail_errno(EIO, "read", file_name_);
  return item;
}

}  // namespace railyard
