#include "interception.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <cstring>
#include <future>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"
#include "mount.hpp"

namespace railyard::fuse {
namespace {

using namespace intercept;
using namespace std::chrono_literals;

constexpr auto sweep_period = 1s;
constexpr auto writer_timeout = 100ms;

RemoteFile remote(int descriptor) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail_errno(errno, "share", "the staging file");
  return {::getpid(), descriptor, status.st_dev, status.st_ino};
}

void make_shared_and_robust(pthread_mutex_t& mutex) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

SharedBlock* make_shared_block(const Descriptor& file) {
  void* address = MAP_FAILED;
  if (file && ::ftruncate(file.get(), sizeof(SharedBlock)) == 0) {
    address =
        ::mmap(nullptr, sizeof(SharedBlock), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  }
  if (address == MAP_FAILED) fail_errno(errno, "make", "the mount's shared memory");
  auto* block = new (address) SharedBlock{};
  std::random_device random;
  block->mount_id = std::uint64_t{random()} << 32 | random();
  make_shared_and_robust(block->alive);
  for (LeaseSlot& slot : block->leases) make_shared_and_robust(slot.writing);
  return block;
}

/// Waits up to `timeout` for a write to the slot to finish. True if none is in progress by then.
bool wait_until_idle(LeaseSlot& slot, std::chrono::nanoseconds timeout) {
  // pthread_mutex_clocklock, which takes the steady clock, needs glibc 2.30.
  const auto limit = std::chrono::system_clock::now().time_since_epoch() + timeout;
  const timespec deadline{limit / 1s, (limit % 1s).count()};
  if (!lock_succeeded(slot.writing, pthread_mutex_timedlock(&slot.writing, &deadline))) {
    return false;
  }
  pthread_mutex_unlock(&slot.writing);
  return true;
}

std::string read_back(const internal::WriteLease& write_lease, std::uint64_t bytes) {
  std::string data(bytes, '\0');
  if (::pread(write_lease.staging_descriptor, data.data(), bytes,
              static_cast<off_t>(write_lease.staging_offset)) != static_cast<ssize_t>(bytes)) {
    fail_errno(EIO, "read", "the staging file");
  }
  return data;
}

/// Text that does not fit is left out. Processes then read through the mount, not directly.
void copy_text(std::string_view text, std::span<char> to) {
  if (text.size() < to.size()) text.copy(to.data(), text.size());
}

template <class Message>
std::string bytes_of(const Message& message) {
  return {reinterpret_cast<const char*>(&message), sizeof message};
}

std::uint64_t offset_in(std::string_view input) {
  std::uint64_t offset = 0;
  if (input.size() < sizeof offset) throw PosixError{EINVAL};
  std::memcpy(&offset, input.data(), sizeof offset);
  return offset;
}

}  // namespace

Interception::Interception(Mount& mount)
    : mount_(mount),
      shared_file_(::memfd_create("railyard-leases", MFD_CLOEXEC)),
      shared_(make_shared_block(shared_file_)) {
  handshake_.shared_block = remote(shared_file_.get());
  copy_text(mount.store_variables, handshake_.variables);
  if (mount.store_variables.size() < handshake_.variables.size())
    copy_text(mount.container, handshake_.container);

  std::promise<void> started;
  std::future<void> is_alive = started.get_future();
  sweeper_ = std::jthread([this, started = std::move(started)](std::stop_token stop) mutable {
    pthread_mutex_lock(&shared_->alive);
    started.set_value();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    while (!timer.wait_for(lock, stop, sweep_period, [&] { return stop.stop_requested(); }))
      sweep();
  });
  is_alive.wait();
}

std::string Interception::ioctl(Handle& handle, unsigned command, std::string_view input) {
  if (command == handshake_request) return bytes_of(handshake_);
  if (command == lease_request) return bytes_of(grant(handle, offset_in(input)));
  if (command == map_request) return bytes_of(map(handle, offset_in(input)));
  throw PosixError{ENOTTY};
}

Lease Interception::grant(Handle& handle, std::uint64_t offset) {
  if (!handle.writes || mount_.options.read_only) throw PosixError{EBADF};
  const Inode& inode = *handle.inode;
  // Acquiring may wait for staging space, so first recall this handle's previous lease.
  recall_if(inode.number(), [&](const LeaseState& other) { return other.handle == &handle; });
  const internal::WriteLease write_lease =
      internal::acquire(handle.file, offset, handle.uses_tokens ? &handle : nullptr);
  Lease lease{.offset = offset};
  if (write_lease.bytes == 0) return lease;
  try {
    lease.staging = remote(write_lease.staging_descriptor);
    const std::scoped_lock one_at_a_time(granting_);
    recall_if(inode.number(), [&](const LeaseState& other) {
      return other.write_lease.offset < offset + write_lease.bytes &&
             offset < other.write_lease.offset + other.write_lease.bytes;
    });
    for (std::uint32_t index = 0; index < slots_.size() && lease.bytes == 0; ++index) {
      Slot& slot = slots_[index];
      const std::unique_lock lock(slot.mutex, std::try_to_lock);
      if (!lock || slot.state) continue;
      last_serial_ = last_serial_ % UINT32_MAX + 1;
      slot.state = LeaseState{handle.file, write_lease, &handle};
      slot.inode = inode.number();
      shared_->leases[index].staged = 0;
      shared_->leases[index].progress = progress_of(last_serial_, 0);
      lease.bytes = std::min<std::uint64_t>(write_lease.bytes, UINT32_MAX);
      lease.mount_id = shared_->mount_id;
      lease.slot = index;
      lease.serial = last_serial_;
      lease.staging_offset = write_lease.staging_offset;
    }
  } catch (const std::exception&) {
    internal::release(handle.file, write_lease, 0);
    throw;
  }
  if (lease.bytes == 0) {
    internal::release(handle.file, write_lease, 0);
    return lease;
  }
  invalidate_maps(inode);
  mount_.invalidate_pages(inode, offset, lease.bytes);
  return lease;
}

MapMessage Interception::map(const Handle& handle, std::uint64_t offset) {
  MapMessage message{.range = {.offset = offset, .mount_id = shared_->mount_id}};
  message.range.counter = handle.inode->number() % shared_->changes.size();
  message.range.count = shared_->changes[message.range.counter];
  if (handle.uses_tokens && internal::sharing_of(handle.file) == internal::WriteSharing::contended)
    return message;
  recall(handle.inode->number());
  const internal::ExtentMap map = internal::map_of(handle.file, offset, message.text.size());
  message.range.bytes = map.bytes;
  message.text_bytes = map.text.copy(message.text.data(), message.text.size());
  return message;
}

void Interception::recall_if(std::uint64_t inode,
                             const std::function<bool(const LeaseState&)>& condition) {
  for (std::size_t index = 0; index < slots_.size() && inode != 0; ++index) {
    Slot& slot = slots_[index];
    if (slot.inode != inode) continue;
    const std::scoped_lock lock(slot.mutex);
    if (slot.inode == inode && condition(*slot.state)) recall_slot(index);
  }
}

void Interception::recall(std::uint64_t inode) {
  recall_if(inode, [](const LeaseState&) { return true; });
}

void Interception::recall_all() {
  for (const Slot& slot : slots_) recall(slot.inode);
}

void Interception::abandon(const Handle& handle) {
  for (Slot& slot : slots_) {
    if (slot.inode != handle.inode->number()) continue;
    const std::scoped_lock lock(slot.mutex);
    if (slot.inode == 0 || slot.state->handle != &handle) continue;
    slot.state->unapplied_bytes = 0;
    slot.inode = 0;
  }
}

// The caller holds the slot's mutex. After a failure the lease stays in the slot and each later
// recall tries again, so that the error reaches the writer's close.
void Interception::recall_slot(std::size_t index) {
  Slot& slot = slots_[index];
  LeaseState& state = *slot.state;
  LeaseSlot& lease = shared_->leases[index];
  const bool is_first_recall = !state.unapplied_bytes;
  if (is_first_recall) {
    state.unapplied_bytes =
        std::min(lease.progress.exchange(0) & UINT32_MAX, state.write_lease.bytes);
  }
  // A writer that has staged its bytes may be waiting for the offset that this request holds.
  const bool has_staged = lease.staged != 0;
  const bool is_idle = wait_until_idle(lease, has_staged ? 0ms : writer_timeout);
  if (is_idle && is_first_recall) {
    state.unapplied_bytes =
        std::clamp(lease.staged.load(), *state.unapplied_bytes, state.write_lease.bytes);
  }
  if (is_idle || has_staged) {
    internal::release(state.file, state.write_lease, *state.unapplied_bytes);
    slot.state.reset();
  } else {
    // The writer is suspended, or is waiting for this very request. Copy out what it has written,
    // and keep its staging space reserved until it unlocks the slot.
    state.file.write(state.write_lease.offset,
                     read_back(state.write_lease, *state.unapplied_bytes));
    state.unapplied_bytes = 0;
  }
  slot.inode = 0;
}

void Interception::invalidate_maps(const Inode& inode) {
  ++shared_->changes[inode.number() % shared_->changes.size()];
}

// Recalls idle leases, and invalidates all maps so that readers pick up other nodes' commits.
void Interception::sweep() {
  mount_.notice_fence();
  for (auto& counter : shared_->changes) ++counter;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    Slot& slot = slots_[index];
    const std::scoped_lock lock(slot.mutex);
    if (!slot.state) continue;
    LeaseSlot& lease = shared_->leases[index];
    const std::uint64_t progress = lease.progress;
    const bool is_in_use = std::exchange(slot.state->progress_seen, progress) != progress;
    try {
      // A write token cannot go back to another node while a lease is out.
      if (is_in_use && internal::sharing_of(slot.state->file) != internal::WriteSharing::contended)
        continue;
      if (wait_until_idle(lease, {})) recall_slot(index);
    } catch (const std::exception&) {
      std::ignore = mount_.report_failure();
      if (slot.inode == 0) slot.state.reset();
    }
  }
}

}  // namespace railyard::fuse
