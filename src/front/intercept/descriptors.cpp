// Implements back_end.hpp for files on a mount. Passing a call on to the kernel is always correct,
// so nothing here waits for a lock, and the only cached fact that is trusted is that a descriptor
// is *not* on a mount. Its file, flags and offset are fetched from the kernel in every call.

#include "front/intercept/descriptors.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "front/intercept/back_end.hpp"
#include "front/intercept/direct_file.hpp"
#include "front/intercept/next.hpp"
#include "front/intercept/report.hpp"

namespace railyard::intercept {
namespace {

// The most that Linux transfers in one read or write call.
constexpr std::size_t max_call_bytes = 0x7ffff000;

enum class Kind : std::uint8_t { unknown, elsewhere, on_mount };

struct Entry {
  std::atomic_flag busy;
  pid_t user = 0;
  DirectFile file;
};

// These tables start as all zeros, so only the pages that are used take memory.
constinit std::array<std::atomic<Kind>, descriptor_limit> kinds{};
constinit std::array<Entry, descriptor_limit> entries{};

[[gnu::tls_model("initial-exec")]] constinit thread_local bool inside = false;

/// A try-lock on an entry. It fails if another thread holds the entry, or if this thread is already
/// inside this library, as in a signal handler or a call that the library itself makes.
class EntryLock {
 public:
  explicit EntryLock(Entry& entry) : entry_(entry), held_(!inside && !entry.busy.test_and_set()) {
    if (!held_) return;
    inside = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  }
  EntryLock(const EntryLock&) = delete;
  ~EntryLock() {
    if (!held_) return;
    entry_.busy.clear();
    inside = false;
    pthread_setcancelstate(cancel_state_, nullptr);
  }

  explicit operator bool() const { return held_; }

 private:
  Entry& entry_;
  bool held_;
  int cancel_state_ = 0;
};

bool flags_allow(const Request& request) {
  const int flags = ::fcntl(request.descriptor, F_GETFL);
  if (flags < 0 || (flags & O_PATH) != 0) return false;
  const int access = flags & O_ACCMODE;
  if (request.direction == Direction::read) return access == O_RDONLY || access == O_RDWR;
  return (access == O_WRONLY || access == O_RDWR) && (flags & (O_APPEND | O_DSYNC)) == 0;
}

/// The request's total length, or 0 if that exceeds max_call_bytes.
std::size_t length_of(const Request& request) {
  std::size_t total = 0;
  for (const iovec& piece : request.pieces) {
    if (piece.iov_len > max_call_bytes - total) return 0;
    total += piece.iov_len;
  }
  return total;
}

/// Transfers as much of the request as possible directly, and the rest through the kernel.
ssize_t transfer_at(DirectFile& file, const Request& request, off_t offset) {
  ssize_t done = 0;
  std::size_t direct_bytes = 0;
  bool direct = true;
  ssize_t last = 1;
  for (const iovec& piece : request.pieces) {
    std::span rest(static_cast<char*>(piece.iov_base), piece.iov_len);
    while (!rest.empty() && last > 0) {
      const off_t at = offset + done;
      last = direct ? static_cast<ssize_t>(file.transfer(request.direction, at, rest)) : 0;
      direct = last > 0;
      direct_bytes += last;
      if (!direct) {
        last = request.direction == Direction::read
                   ? NEXT(pread)(request.descriptor, rest.data(), rest.size(), at)
                   : NEXT(pwrite)(request.descriptor, rest.data(), rest.size(), at);
      }
      if (last <= 0) break;
      done += last;
      rest = rest.subspan(last);
    }
  }
  if (direct_bytes > 0) {
    count_direct_call(request.direction, direct_bytes);
  } else {
    count_call_left_to_mount();
  }
  return done > 0 ? done : last;
}

std::optional<ssize_t> serve_from(DirectFile& file, const Request& request,
                                  std::uint64_t file_bytes) {
  const int fd = request.descriptor;
  const auto bytes = static_cast<off_t>(length_of(request));
  if (bytes == 0 || !flags_allow(request)) return std::nullopt;
  const off_t offset = request.offset ? *request.offset : ::lseek(fd, 0, SEEK_CUR);
  if (offset < 0 || offset > INT64_MAX - bytes ||
      !file.prepare(request.direction, offset, bytes, file_bytes)) {
    return std::nullopt;
  }
  if (request.offset) return transfer_at(file, request, offset);

  off_t from = 0;
  if (request.direction == Direction::write) {
    const auto advance = file.write_and_advance(offset, request.pieces, bytes);
    if (!advance) return std::nullopt;
    if (advance->is_written) {
      count_direct_call(request.direction, bytes);
      return bytes;
    }
    from = advance->from;
  } else {
    // Advancing the offset in one step gives disjoint ranges to processes that share the
    // descriptor.
    from = ::lseek(fd, bytes, SEEK_CUR) - bytes;
    if (from < 0) return std::nullopt;
  }
  const ssize_t done = transfer_at(file, request, from);
  if (done < bytes) ::lseek(fd, std::max<off_t>(done, 0) - bytes, SEEK_CUR);
  return done;
}

/// Updates the descriptor's entry. Returns the file's status, or nothing if it is not on a mount.
std::optional<FileStat> identify(int descriptor) {
  const auto seen = cached_stat(descriptor);
  if (!seen) return std::nullopt;
  Entry& entry = entries[descriptor];
  if (entry.file.is(seen->identity)) return seen;
  Mount* mount = seen->is_regular ? Mount::of(descriptor, seen->identity.device) : nullptr;
  kinds[descriptor] = mount != nullptr ? Kind::on_mount : Kind::elsewhere;
  if (mount == nullptr) {
    entry.file.close();
    return std::nullopt;
  }
  entry.file.open(descriptor, seen->identity, *mount);
  entry.user = ::getpid();
  return seen;
}

bool may_be_on_mount(int descriptor) {
  return descriptor >= 0 && descriptor < descriptor_limit &&
         kinds[descriptor].load(std::memory_order_relaxed) != Kind::elsewhere;
}

}  // namespace

bool is_on_mount(int descriptor) {
  if (!may_be_on_mount(descriptor)) return false;
  if (kinds[descriptor] == Kind::unknown) {
    const int earlier_errno = errno;
    if (const EntryLock lock(entries[descriptor]); lock) identify(descriptor);
    errno = earlier_errno;
  }
  return kinds[descriptor] == Kind::on_mount;
}

std::optional<ssize_t> serve(const Request& request) {
  if (!may_be_on_mount(request.descriptor)) return std::nullopt;
  Entry& entry = entries[request.descriptor];
  const int earlier_errno = errno;
  std::optional<ssize_t> result;
  if (const EntryLock lock(entry); lock) {
    if (const auto seen = identify(request.descriptor)) {
      result = serve_from(entry.file, request, seen->bytes);
    }
  }
  if (!result && kinds[request.descriptor] == Kind::on_mount) count_call_left_to_mount();
  if (result != -1) errno = earlier_errno;
  return result;
}

void forget(int descriptor) {
  if (descriptor < 0 || descriptor >= descriptor_limit) return;
  if (kinds[descriptor] == Kind::elsewhere) kinds[descriptor] = Kind::unknown;
  if (kinds[descriptor] != Kind::on_mount) return;
  Entry& entry = entries[descriptor];
  const int earlier_errno = errno;
  // After vfork the memory is still the parent's.
  if (const EntryLock lock(entry); lock && entry.user == ::getpid()) {
    entry.file.close();
    kinds[descriptor] = Kind::unknown;
  }
  errno = earlier_errno;
}

}  // namespace railyard::intercept
