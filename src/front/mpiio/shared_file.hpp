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

#include "front/mpiio/access_log.hpp"
#include "front/places/place.hpp"
#include "fs/internal.hpp"
#include "railyard/mpi.hpp"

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

  /// Afterwards each rank sees all that any wrote before.
  int meet();
  /// Meets, if the barrier was one of all the file's ranks. A failure spoils the file.
  void pass_barrier(MPI_Comm ranks);
  /// HDF5 1.10 deals out compressed chunks by MPI_Scatterv, and writes them collectively. Any rank
  /// may then read them with no barrier between, so from that call on, such writes end in a
  /// meeting.
  void note_scattering(MPI_Comm ranks);
  [[nodiscard]] bool meets_after_writing() const;

  std::size_t read(internal::Range range, std::span<const std::span<char>> buffers);
  void write(internal::Range range, std::span<const std::string_view> pieces);
  [[nodiscard]] Ledger& ledger() { return ledger_; }

  [[nodiscard]] const File& file() const { return *file_; }
  [[nodiscard]] const std::string& location() const { return location_; }
  [[nodiscard]] bool is_alone() const { return group_->size() == 1; }
  /// By rank 0 itself, not by a child that it forked.
  [[nodiscard]] bool is_led_for_writing_here() const {
    return group_->rank() == 0 && !has(MPI_MODE_RDONLY) && opener_ == ::getpid();
  }
  /// The same on all ranks, and different for each opening.
  [[nodiscard]] const std::string& token() const { return token_; }

  /// MPI may have lost the error, so the file is never committed again.
  void note_failed_write(int error_class) { write_failure_ = error_class; }

  /// Between the two halves of a split collective call.
  std::optional<MPI_Status> split_status;

 private:
  enum class Purpose : std::uint8_t { to_share, to_commit };

  [[nodiscard]] bool has(int mode) const { return (access_mode_ & mode) != 0; }
  int on_all(const std::function<void()>& work);
  int on_first(const std::function<void()>& work);
  void broadcast(std::string& text);
  void check_access_mode() const;
  void connect(bool create);
  void create_file();
  int commit();

  // meetings.cpp
  [[nodiscard]] bool has_meetings() const { return !is_alone() && !has(MPI_MODE_RDONLY); }
  void prepare_meetings();
  void end_meetings();
  bool counts(MPI_Comm barrier);
  int settle(Purpose purpose);
  void restart_ledger();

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

  std::mutex collective_;        ///< Held over whatever uses the group.
  std::shared_mutex accessing_;  ///< Keeps other threads' reads and writes out of a meeting.
  Ledger ledger_;
  std::atomic<bool> is_apart_ = false;  ///< A meeting has failed, so reads might be out of date.

  bool has_threads_ = false;
  std::atomic<std::thread::id> scatterer_;
  std::map<std::uintptr_t, bool> covers_group_;
  std::mutex voting_;  ///< Held over whatever uses the voters.
  std::optional<MpiGroup> voters_;
  std::mutex counting_;
  std::uint64_t votes_ = 0;
  bool is_closing_ = false;
};

}  // namespace railyard::mpiio
