#include "fs/staging.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"

namespace railyard::fs {
namespace {

constexpr std::uint64_t page_bytes = 4 * kib;

}  // namespace

std::uint64_t Staging::take_slot() {
  const std::lock_guard lock(mutex_);
  if (!file_) {
    std::string path = folder_ + "/railyard-XXXXXX";
    file_ = Descriptor(::mkostemp(path.data(), O_CLOEXEC));
    if (!file_) fail_errno(errno, "stage writes in", folder_);
    ::unlink(path.c_str());
  }
  if (free_.empty()) return std::exchange(end_, end_ + slot_bytes);
  const std::uint64_t start = free_.back();
  free_.pop_back();
  return start;
}

void Staging::free_slot(std::uint64_t start) {
  // If the file system cannot punch holes, the slot keeps its disk space until it is reused.
  ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(start),
              slot_bytes);
  const std::lock_guard lock(mutex_);
  free_.push_back(start);
}

Chunk::~Chunk() {
  staging_.free_slot(slot_);
  staging_.used_bytes_ -= cost_bytes_;
}

void Chunk::write(std::uint64_t offset, std::string_view bytes) {
  staging_.file_.write_at(staging_offset_of(offset), bytes, staging_.folder_);
  mark_written(offset, offset + bytes.size());
}

void Chunk::mark_written(std::uint64_t from, std::uint64_t to) {
  ranges_.add(from, to);
  // Each range may touch a page more than its size needs.
  const std::uint64_t cost = std::max(
      cost_bytes_, std::min(bytes() + ranges_.range_count() * page_bytes, Staging::slot_bytes));
  staging_.used_bytes_ += cost - std::exchange(cost_bytes_, cost);
}

void Chunk::read(std::uint64_t offset, std::span<char> buffer) const {
  if (staging_.file_.read_at(staging_offset_of(offset), buffer, staging_.folder_) !=
      buffer.size()) {
    fail(ErrorKind::damaged, "writes that were staged in {} have gone; check that disk",
         staging_.folder_);
  }
}

}  // namespace railyard::fs
