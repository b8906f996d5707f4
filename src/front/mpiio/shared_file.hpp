#pragma once

#include <mpi.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "railyard/file_system.hpp"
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

  [[nodiscard]] const File& file() const { return *file_; }
  [[nodiscard]] const std::string& location() const { return location_; }
  [[nodiscard]] bool is_alone() const { return group_->size() == 1; }
  /// The same on all ranks, and different for each opening.
  [[nodiscard]] const std::string& token() const { return token_; }

  /// MPI may have lost the error, so the file is never committed again.
  void note_failed_write(int error_class) { write_failure_ = error_class; }

  /// Between the two halves of a split collective call.
  std::optional<MPI_Status> split_status;

 private:
  [[nodiscard]] bool has(int mode) const { return (access_mode_ & mode) != 0; }
  int on_all(const std::function<void()>& work);
  int on_first(const std::function<void()>& work);
  void broadcast(std::string& text);
  void check_access_mode() const;
  void connect(bool create);
  void create_file();

  std::shared_ptr<MpiGroup> group_;
  std::string location_;
  int access_mode_;
  std::string container_;
  std::string path_;
  std::string token_;
  std::optional<FileSystem> files_;
  std::optional<File> file_;
  std::atomic<int> write_failure_ = MPI_SUCCESS;
};

void delete_file(std::string_view location);

}  // namespace railyard::mpiio
