// A write through a shared mapping moves a file's times only if its page was clean, and on tmpfs
// hardly ever. A file that nobody has open for writing has no such mapping.
#include "store/posix/unseen_writes.hpp"

#include <fcntl.h>

#include <cerrno>
#include <csignal>

#include "store/posix/file_system_kind.hpp"

namespace railyard::posix {

bool may_change_unseen(const Descriptor& file) {
  // The kernel grants a read lease only on a file that has no writer. A writer that opens the file
  // while we hold the lease raises a signal: SIGURG is ignored by default, whereas SIGIO would end
  // the process.
  if (::fcntl(file.get(), F_SETSIG, SIGURG) == 0 && ::fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0) {
    ::fcntl(file.get(), F_SETLEASE, F_UNLCK);
    return false;
  }
  const bool has_writer = errno == EAGAIN;

  const FileSystemKind kind(file);
  if (kind.hides_mapped_writes() || (has_writer && kind.is_local())) return true;

  // This is another user's file, or is on a network file system, where a second read would double
  // the traffic. Write its dirty pages back instead: once they are clean, the next write changes
  // the times. That costs nothing if they are clean already.
  return ::sync_file_range(
             file.get(), 0, 0,
             SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0;
}

}  // namespace railyard::posix
