#include "front/intercept/direct_file.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "front/intercept/mappings.hpp"
#include "front/intercept/next.hpp"

namespace railyard::intercept {
namespace {

// The kernel reads a smaller file in one FUSE request.
constexpr std::uint64_t min_direct_file_bytes = 128 << 10;
constexpr std::size_t always_worthwhile_bytes = 256 << 10;
constexpr std::uint32_t max_pause_calls = 64;

/// RLIMIT_FSIZE would apply to offsets in the staging file, not to those in the program's file.
bool file_size_is_limited() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

bool DirectFile::Backoff::may_ask(std::size_t bytes) {
  if (uses_ > 1) pause_ = 0;
  if (bytes < always_worthwhile_bytes && skipped_++ < pause_) return false;
  pause_ = std::min(2 * pause_ + 1, max_pause_calls);
  skipped_ = 0;
  uses_ = 0;
  return true;
}

void DirectFile::open(int descriptor, const Identity& identity, Mount& mount) {
  close();
  descriptor_ = descriptor;
  identity_ = identity;
  mount_ = &mount;
}

void DirectFile::close() {
  drop_map();
  staging_.close();
  *this = {};
}

bool DirectFile::prepare(Direction direction, std::uint64_t offset, std::size_t bytes,
                         std::uint64_t file_bytes) {
  if (!mount_->is_alive()) {
    close();
    return false;
  }
  if (direction == Direction::write) {
    if (may_be_mapped(identity_)) return false;
    return lease_continues_at(offset) || (lease_backoff_.may_ask(bytes) && ask_for_lease(offset));
  }
  if (cursor_ != nullptr && cursor_process_ != ::getpid()) drop_map();
  if (map_is_valid_at(offset)) return true;
  const bool worthwhile =
      map_spans(offset) || (bytes >= min_direct_read_bytes && file_bytes >= min_direct_file_bytes);
  return worthwhile && !read_failed_ && map_backoff_.may_ask(bytes) && ask_for_map(offset);
}

std::size_t DirectFile::transfer(Direction direction, std::uint64_t offset, std::span<char> data) {
  if (direction == Direction::write) {
    return lease_continues_at(offset) || ask_for_lease(offset) ? write(offset, data) : 0;
  }
  return map_is_valid_at(offset) || ask_for_map(offset) ? read(offset, data) : 0;
}

bool DirectFile::lease_continues_at(std::uint64_t offset) const {
  const std::uint64_t written = offset - lease_.offset;
  return written < lease_.bytes &&
         mount_->shared().leases[lease_.slot].progress == progress_of(lease_.serial, written);
}

bool DirectFile::ask_for_lease(std::uint64_t offset) {
  lease_ = {};
  Lease lease{.offset = offset};
  if (file_size_is_limited() || ::ioctl(descriptor_, lease_request, &lease) != 0 ||
      lease.bytes == 0 || lease.mount_id != mount_->shared().mount_id) {
    return false;
  }
  if (!staging_.is(lease.staging)) {
    staging_.close();
    staging_ = OwnDescriptor::open(lease.staging);
  }
  lease_ = lease;
  return true;
}

std::size_t DirectFile::write(std::uint64_t offset, std::span<char> data) {
  LeaseSlot& slot = mount_->shared().leases[lease_.slot];
  if (!lock_succeeded(slot.writing, pthread_mutex_trylock(&slot.writing))) return 0;
  const std::uint64_t before = offset - lease_.offset;
  ssize_t count = 0;
  if (lease_continues_at(offset)) {
    count = NEXT(pwrite)(staging_.get(), data.data(), std::min(data.size(), lease_.bytes - before),
                         static_cast<off_t>(lease_.staging_offset + before));
  }
  std::uint64_t progress = progress_of(lease_.serial, before);
  const bool counted =
      count > 0 && slot.progress.compare_exchange_strong(progress, progress + count);
  pthread_mutex_unlock(&slot.writing);
  if (!counted) {
    lease_ = {};
    return 0;
  }
  lease_backoff_.note_use();
  return count;
}

bool DirectFile::stage(std::uint64_t offset, std::span<const iovec> pieces) {
  auto position = static_cast<off_t>(lease_.staging_offset + (offset - lease_.offset));
  for (const auto& [base, length] : pieces) {
    if (NEXT(pwrite)(staging_.get(), base, length, position) != static_cast<ssize_t>(length))
      return false;
    position += static_cast<off_t>(length);
  }
  return true;
}

// The bytes are staged before the offset moves, so that the daemon can count them if this process
// is killed between that and its own count. Moving the offset in one step gives disjoint ranges to
// processes that share the descriptor.
std::optional<DirectFile::Advance> DirectFile::write_and_advance(off_t offset,
                                                                 std::span<const iovec> pieces,
                                                                 off_t bytes) {
  const std::uint64_t before = offset - lease_.offset;
  // Another process may have written there before the lease was granted.
  if (!lease_continues_at(offset) || before + bytes > lease_.bytes ||
      ::lseek(descriptor_, 0, SEEK_CUR) != offset)
    return std::nullopt;
  LeaseSlot& slot = mount_->shared().leases[lease_.slot];
  if (!lock_succeeded(slot.writing, pthread_mutex_trylock(&slot.writing))) return std::nullopt;
  std::optional<Advance> advance;
  if (lease_continues_at(offset) && stage(offset, pieces)) {
    slot.staged = before + bytes;
    const off_t end = lease_continues_at(offset) ? ::lseek(descriptor_, bytes, SEEK_CUR) : -1;
    std::uint64_t progress = progress_of(lease_.serial, before);
    if (end >= 0) {
      advance = {end - bytes, end - bytes == offset && slot.progress.compare_exchange_strong(
                                                           progress, progress + bytes)};
    }
    slot.staged = 0;
  }
  pthread_mutex_unlock(&slot.writing);
  if (advance && advance->is_written) {
    lease_backoff_.note_use();
  } else {
    lease_ = {};
  }
  return advance;
}

bool DirectFile::map_spans(std::uint64_t offset) const { return offset - map_.offset < map_.bytes; }

bool DirectFile::map_is_valid_at(std::uint64_t offset) const {
  return map_spans(offset) && mount_->shared().changes[map_.counter] == map_.count;
}

// Not inlined, so that only this path needs stack space for a MapMessage.
[[gnu::noinline]] bool DirectFile::ask_for_map(std::uint64_t offset) {
  // Renew from the old offset: an unchanged file then gives the same map, and the cursor is kept.
  MapMessage message{.range = {.offset = map_spans(offset) ? map_.offset : offset}};
  if (::ioctl(descriptor_, map_request, &message) != 0) return false;
  if (message.range.offset != offset && offset - message.range.offset >= message.range.bytes) {
    drop_map();
    return ask_for_map(offset);
  }
  if (message.range.bytes == 0 || message.range.mount_id != mount_->shared().mount_id ||
      !mount_->connect()) {
    return false;
  }
  cursor_ = mount_->reader().open(mount_->connection(), {message.text.data(), message.text_bytes},
                                  cursor_);
  cursor_process_ = ::getpid();
  map_ = cursor_ != nullptr ? message.range : MapRange{};
  return cursor_ != nullptr;
}

std::size_t DirectFile::read(std::uint64_t offset, std::span<char> data) {
  data = data.first(std::min(data.size(), map_.offset + map_.bytes - offset));
  read_failed_ = !mount_->reader().read(*cursor_, offset, data);
  mount_->note_read(!read_failed_);
  if (read_failed_) {
    drop_map();
    return 0;
  }
  map_backoff_.note_use();
  return data.size();
}

void DirectFile::drop_map() {
  // A forked child leaks its parent's cursor: closing it may wait for threads that the child lacks.
  if (cursor_ != nullptr && cursor_process_ == ::getpid()) mount_->reader().close(cursor_);
  cursor_ = nullptr;
  map_ = {};
}

}  // namespace railyard::intercept
