#pragma once

#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "front/mpi/communicator.hpp"
#include "front/mpiio/mounted_file.hpp"
#include "front/mpiio/view.hpp"
#include "fs/internal.hpp"

namespace railyard::mpiio {

enum class Direction : std::uint8_t { read, write };

/// One rank's side of a file that a communicator has open. Each has a FileSystem of its own, so
/// that syncing one file never commits half of another. Calls that return an int are collective,
/// and give the same MPI error class on all ranks. The others throw.
class SharedFile {
 public:
  SharedFile(MPI_Comm communicator, std::string location, int access_mode);

  /// Opens the location as one in a container.
  int open();
  /// Opens it as a path below a mount. Unless is_connected() afterwards, the file exists, but some
  /// rank cannot go past its mount, and no other call may be made.
  int open_in_mount();
  [[nodiscard]] bool is_connected() const { return shared_ != nullptr; }
  /// If this rank has the file open by itself, and `host` is the same file, then its reads and
  /// writes go through `host` until that is closed. Returns whether they do. PnetCDF opens each
  /// file twice in this way, and counts on the order of its writes.
  bool try_to_join(const std::shared_ptr<SharedFile>& host);
  int resize(MPI_Offset bytes, bool only_grow);
  int sync();
  int close(bool is_finalizing);
  int set_atomic(bool is_atomic);
  int set_view(MPI_Offset displacement, MPI_Datatype etype, MPI_Datatype filetype,
               const char* representation);

  /// Each returns how many bytes of `memory` it has moved.
  std::uint64_t access_at(Direction direction, MPI_Offset offset, const Memory& memory);
  std::uint64_t access(Direction direction, const Memory& memory);
  std::uint64_t access_shared(Direction direction, const Memory& memory);
  /// Collective, though it throws on each rank by itself.
  std::uint64_t access_ordered(Direction direction, const Memory& memory);
  /// Runs an access as a collective call: a read sees all earlier writes, and a write wins over
  /// them.
  std::uint64_t collectively(Direction direction, const std::function<std::uint64_t()>& access);

  void seek(MPI_Offset offset, int whence);
  int seek_shared(MPI_Offset offset, int whence);
  [[nodiscard]] MPI_Offset position() const { return position_; }
  [[nodiscard]] MPI_Offset shared_position();
  [[nodiscard]] MPI_Offset size();

  /// Call before the program communicates. `collective` is the communicator of a blocking
  /// collective call, or else MPI_COMM_NULL. Returns whether acquire() must follow the call.
  bool release(MPI_Comm collective);
  void acquire() { shared_->acquire(); }

  [[nodiscard]] const View& view() const { return *view_; }
  [[nodiscard]] const std::string& location() const { return location_; }
  [[nodiscard]] MPI_Comm communicator() const { return group_->communicator(); }
  [[nodiscard]] int access_mode() const { return access_mode_; }
  [[nodiscard]] bool is_atomic() const { return is_atomic_; }
  [[nodiscard]] bool has_other_writers() const {
    return group_->size() > 1 && !has(MPI_MODE_RDONLY);
  }
  /// Whether this process is rank 0, not a child that it forked, and has the file open for writing.
  [[nodiscard]] bool is_writing_leader() const {
    return group_->rank() == 0 && !has(MPI_MODE_RDONLY) && opener_ == ::getpid();
  }
  /// A random id of this open, which is the same on all ranks.
  [[nodiscard]] const std::string& token() const { return token_; }

  /// Set between the begin and the end of a split collective call, to the bytes that it has moved.
  std::optional<std::uint64_t> split_bytes;

 private:
  [[nodiscard]] bool has(int mode) const { return (access_mode_ & mode) != 0; }
  int on_all(const std::function<void()>& work);
  int on_first(const std::function<void()>& work);
  void check_access_mode() const;
  void require_access(Direction direction) const;
  [[nodiscard]] int creation_flags() const;
  void connect(bool create);
  void open_file();
  int begin_sharing();
  int commit(bool is_last);
  [[nodiscard]] std::shared_ptr<SharedFile> open_host();
  MPI_Offset newest_shared_position();
  MPI_Offset target_of(MPI_Offset offset, int whence, MPI_Offset current);
  bool is_covered_by(MPI_Comm collective);

  std::shared_ptr<MpiGroup> group_;
  pid_t opener_ = ::getpid();
  std::string location_;
  int access_mode_;
  places::Place place_;
  std::string container_;  ///< The same however it is spelt.
  std::uint64_t id_ = 0;
  std::string token_;
  std::optional<MountedFile> mounted_;
  std::optional<FileSystem> files_;
  std::optional<File> file_;
  std::unique_ptr<internal::GroupFile> shared_;

  std::atomic<bool> is_closed_ = false;
  std::mutex host_mutex_;
  std::shared_ptr<SharedFile> host_;

  std::unique_ptr<View> view_;
  std::atomic<MPI_Offset> position_ = 0;
  bool is_atomic_ = false;
  bool has_threads_ = false;
  std::map<std::uintptr_t, bool> is_covered_;  ///< By the identity of a communicator.
};

}  // namespace railyard::mpiio
