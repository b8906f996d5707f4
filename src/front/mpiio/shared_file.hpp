#pragma once

#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <thread>

#include "front/mpi/communicator.hpp"
#include "front/mpiio/access_log.hpp"
#include "front/places/place.hpp"
#include "fs/internal.hpp"

namespace railyard::mpiio {

/// One rank's side of a file that a communicator has open. Each has a FileSystem of its own, so
/// that syncing one file never commits half of another. Calls that return an int are collective,
/// and give the same MPI error class on all ranks.
class SharedFile {
 public:
  SharedFile(MPI_Comm communicator, std::string location, int access_mode);

  int open();
  int resize(MPI_Offset bytes, bool only_grow);
  int sync();
  int close();

  /// Runs a sync point (see sync_points.cpp). Afterwards each rank sees all ranks' earlier writes.
  int sync_point();
  /// Call after an MPI_Barrier on `ranks`. Runs a sync point if the barrier included all of the
  /// file's ranks. A failure poisons the file: it is never committed again.
  void pass_barrier(MPI_Comm ranks);
  /// Call after an MPI_Scatterv on `ranks`. HDF5 1.10 distributes compressed chunks that way, and
  /// writes them collectively. Any rank may then read them with no barrier in between, so from this
  /// call on, each collective write ends in a sync point.
  void note_scattering(MPI_Comm ranks);
  [[nodiscard]] bool syncs_after_writing() const;

  std::size_t read(internal::Range range, std::span<const std::span<char>> buffers);
  void write(internal::Range range, std::span<const std::string_view> pieces);
  [[nodiscard]] AccessLog& access_log() { return access_log_; }

  [[nodiscard]] const File& file() const { return *file_; }
  [[nodiscard]] const std::string& location() const { return location_; }
  [[nodiscard]] bool is_alone() const { return group_->size() == 1; }
  /// Whether this process is rank 0, not a child that it forked, and has the file open for writing.
  [[nodiscard]] bool is_writing_leader() const {
    return group_->rank() == 0 && !has(MPI_MODE_RDONLY) && opener_ == ::getpid();
  }
  /// A random id of this open, which is the same on all ranks.
  [[nodiscard]] const std::string& token() const { return token_; }

  /// Poisons the file, so that it is never committed again: MPI may have dropped the write's error.
  void note_failed_write(int error_class) { write_failure_ = error_class; }

  /// Set between the begin and the end of a split collective call.
  std::optional<MPI_Status> split_status;

 private:
  enum class Purpose : std::uint8_t { to_share, to_commit };

  [[nodiscard]] bool has(int mode) const { return (access_mode_ & mode) != 0; }
  int on_all(const std::function<void()>& work);
  int on_first(const std::function<void()>& work);
  void check_access_mode() const;
  void connect(bool create);
  void create_file();
  int commit();

  // Defined in sync_points.cpp.
  [[nodiscard]] bool has_sync_points() const { return !is_alone() && !has(MPI_MODE_RDONLY); }
  void prepare_sync_points();
  void end_sync_points();
  bool is_sync_barrier(MPI_Comm barrier);
  int run_sync_point(Purpose purpose);
  void restart_access_log();

  std::shared_ptr<MpiGroup> group_;
  std::uintptr_t opened_with_;
  pid_t opener_ = ::getpid();
  std::string location_;
  int access_mode_;
  places::Place place_;
  std::string token_;
  std::optional<FileSystem> files_;
  std::optional<File> file_;
  std::atomic<int> write_failure_ = MPI_SUCCESS;

  std::mutex collective_;        ///< Held while group_ is in use.
  std::shared_mutex accessing_;  ///< Keeps reads and writes out of a sync point.
  AccessLog access_log_;
  std::atomic<bool> has_diverged_ = false;  ///< A sync point failed, so reads might be stale.

  bool has_threads_ = false;
  std::atomic<std::thread::id> scatterer_;
  std::map<std::uintptr_t, bool> covers_group_;
  std::mutex voting_;  ///< Held while voters_ is in use.
  std::optional<MpiGroup> voters_;
  std::mutex counting_;
  std::int64_t votes_ = 0;
  bool is_closing_ = false;
};

}  // namespace railyard::mpiio
