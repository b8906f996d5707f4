#include "front/intercept/mounts.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/fuse_marks.hpp"
#include "front/intercept/identity.hpp"

namespace railyard::intercept {
namespace {

constinit std::array<Mount, 64> mounts;
constinit std::atomic<std::size_t> mounts_used = 0;

// Devices that are known not to be FUSE. Cached, as fstatfs costs a round trip on a network mount.
constinit std::array<std::atomic<std::uint64_t>, 64> other_devices{};

bool is_fuse(int descriptor, std::uint64_t device) {
  auto& other = other_devices[minor(device) % other_devices.size()];
  if (major(device) != 0 || other == device) return false;
  struct statfs status;
  if (::fstatfs(descriptor, &status) != 0) return false;
  if (status.f_type != fuse_magic) other = device;
  return status.f_type == fuse_magic;
}

}  // namespace

Mount* Mount::of(int descriptor, std::uint64_t device) {
  for (Mount& mount : std::span(mounts).first(std::min(mounts_used.load(), mounts.size()))) {
    if (mount.device_ == device && mount.is_alive()) return &mount;
  }
  if (!is_fuse(descriptor, device)) return nullptr;
  Mount candidate;
  if (mounts_used >= mounts.size() || !candidate.handshake(descriptor)) return nullptr;
  // Two threads may both add the same mount, which is harmless.
  const std::size_t index = mounts_used++;
  if (index >= mounts.size()) return nullptr;
  Mount& mount = mounts[index];
  mount.shared_ = candidate.shared_;
  mount.handshake_ = candidate.handshake_;
  mount.device_ = device;
  return &mount;
}

bool Mount::handshake(int descriptor) {
  if (::ioctl(descriptor, handshake_request, &handshake_) != 0) return false;
  OwnDescriptor block = OwnDescriptor::open(handshake_.shared_block);
  void* address =
      ::mmap(nullptr, sizeof(SharedBlock), PROT_READ | PROT_WRITE, MAP_SHARED, block.get(), 0);
  block.close();
  shared_ = static_cast<SharedBlock*>(address);
  return address != MAP_FAILED;
}

bool Mount::is_alive() {
  if (device_ == 0) return false;
  const int result = pthread_mutex_trylock(&shared_->alive);
  if (result == EBUSY) return true;
  if (lock_succeeded(shared_->alive, result)) pthread_mutex_unlock(&shared_->alive);
  device_ = 0;
  return false;
}

bool Mount::connect() {
  // No thread waits for the connection: until it is made, the others read through the kernel.
  Stage expected = Stage::idle;
  if (!stage_.compare_exchange_strong(expected, Stage::unavailable)) return is_connected();
  if (handshake_.container.front() == '\0') return false;
  void* module = ::dlopen("$ORIGIN/" RAILYARD_READER_MODULE, RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) return false;
  reader_ = static_cast<const Reader*>(::dlsym(module, reader_symbol));
  if (reader_ == nullptr) return false;
  connection_ = reader_->connect(handshake_.container.data(), handshake_.variables.data());
  if (connection_ != nullptr) stage_ = Stage::connected;
  return is_connected();
}

void Mount::note_read(bool succeeded) {
  Stage expected = Stage::connected;
  stage_.compare_exchange_strong(expected, succeeded ? Stage::verified : Stage::unavailable);
}

}  // namespace railyard::intercept
