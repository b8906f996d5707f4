#include "front/mpiio/shared_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <random>

#include "front/mpiio/errors.hpp"

namespace railyard::mpiio {

SharedFile::SharedFile(MPI_Comm communicator, std::string location, int access_mode)
    : group_(std::make_shared<MpiGroup>(communicator)),
      opened_with_(mpi::identity_of(communicator)),
      location_(std::move(location)),
      access_mode_(access_mode) {}

int SharedFile::open() {
  if (const int error = on_all([&] { check_access_mode(); })) return error;
  if (const int error = on_first([&] {
        place_ = places::find_place(location_);
        std::random_device random;
        token_ = fmt::format("{:08x}{:08x}", random(), random());
        connect(has(MPI_MODE_CREATE));
        if (has(MPI_MODE_CREATE)) create_file();
      })) {
    return error;
  }
  for (std::string* text : {&place_.container, &place_.path, &token_})
    *text = mpi::broadcast(group_->communicator(), *text);
  const int error = on_all([&] {
    if (!files_) connect(false);
    // MPI itself enforces the access mode, so a write-only file is opened for reading too.
    file_ = files_->open(place_.path, has(MPI_MODE_RDONLY) ? O_RDONLY : O_RDWR);
  });
  if (error == MPI_SUCCESS && has_sync_points()) prepare_sync_points();
  return error;
}

int SharedFile::resize(MPI_Offset bytes, bool only_grow) {
  const std::lock_guard lock(collective_);
  if (const int error = on_all([&] {
        if (has(MPI_MODE_RDONLY)) {
          throw MpiError(MPI_ERR_READ_ONLY, location_, "it is open read-only", "open it to write");
        }
        if (!mpi::is_same_on_all(group_->communicator(), bytes) || bytes < 0) {
          throw MpiError(MPI_ERR_ARG, location_, "the new size is negative, or differs among ranks",
                         "give the same size on all");
        }
      })) {
    return error;
  }
  if (const int error = run_sync_point(Purpose::to_share)) return error;
  const auto wanted = static_cast<std::uint64_t>(bytes);
  const int error = on_all(
      [&] { file_->truncate(only_grow ? std::max(wanted, file_->status().bytes) : wanted); });
  if (error != MPI_SUCCESS) note_failed_write(error);
  return error;
}

int SharedFile::sync() {
  const std::lock_guard lock(collective_);
  return commit();
}

int SharedFile::commit() {
  // Opening the file makes the connection catch up with other writers' commits.
  if (has(MPI_MODE_RDONLY))
    return on_all([&] { std::ignore = files_->open(place_.path, O_RDONLY); });
  if (const int error = on_all([&] {
        if (write_failure_ == MPI_SUCCESS) return;
        throw MpiError(write_failure_, location_,
                       "a read or a write went wrong, so it stays as of its last sync",
                       "open it again, and repeat what came after");
      })) {
    return error;
  }
  if (const int error = run_sync_point(Purpose::to_commit)) return error;
  const int error = on_all([&] { files_->commit(group_); });
  if (error == MPI_SUCCESS && has_sync_points()) restart_access_log();
  return error;
}

int SharedFile::close() {
  const std::lock_guard lock(collective_);
  if (has_sync_points()) end_sync_points();
  if (has(MPI_MODE_DELETE_ON_CLOSE)) return on_first([&] { places::delete_file(place_); });
  return has(MPI_MODE_RDONLY) ? MPI_SUCCESS : commit();
}

std::size_t SharedFile::read(internal::Range range, std::span<const std::span<char>> buffers) {
  const std::shared_lock access(accessing_);
  if (has_diverged_) {
    throw MpiError(MPI_ERR_IO, location_, "the ranks no longer see the same bytes",
                   "open it again, as of its last sync");
  }
  const std::size_t bytes = file_->read(range.from, buffers);
  if (has_sync_points()) access_log_.note_read(range);
  return bytes;
}

void SharedFile::write(internal::Range range, std::span<const std::string_view> pieces) {
  const std::shared_lock access(accessing_);
  if (has_sync_points()) access_log_.note_write(range);
  file_->write(range.from, pieces);
}

/// Runs `work` on every rank. All return the error of the lowest rank that failed, which prints it.
int SharedFile::on_all(const std::function<void()>& work) {
  const Failure failure = failure_of(work);
  const auto [rank, error_class] = mpi::first_failure(group_->communicator(), failure.error_class);
  // Programs open a file to learn whether it exists.
  const bool is_routine = error_class == MPI_ERR_NO_SUCH_FILE && !file_ && !has(MPI_MODE_CREATE);
  if (rank == static_cast<int>(group_->rank()) && !is_routine) log_stderr(failure.message);
  return error_class;
}

int SharedFile::on_first(const std::function<void()>& work) {
  return on_all([&] {
    if (group_->rank() == 0) work();
  });
}

void SharedFile::check_access_mode() const {
  if (!mpi::is_same_on_all(group_->communicator(), access_mode_) ||
      has(MPI_MODE_RDONLY) + has(MPI_MODE_WRONLY) + has(MPI_MODE_RDWR) != 1 ||
      (has(MPI_MODE_RDONLY) && has(MPI_MODE_CREATE | MPI_MODE_EXCL))) {
    throw MpiError(MPI_ERR_AMODE, location_, "the access mode is not valid, or differs among ranks",
                   "give the same valid mode on all");
  }
  if (has(MPI_MODE_SEQUENTIAL)) {
    throw MpiError(MPI_ERR_UNSUPPORTED_OPERATION, location_,
                   "MPI_MODE_SEQUENTIAL needs a shared file pointer", "leave that mode out");
  }
}

void SharedFile::connect(bool create) {
  files_ = places::connect_to(place_, has(MPI_MODE_RDONLY), create);
}

/// A new file is committed at once, empty, so that all ranks open the same one.
void SharedFile::create_file() {
  places::make_folders_above(*files_, place_.path);
  files_->open(place_.path, O_RDWR | O_CREAT | (has(MPI_MODE_EXCL) ? O_EXCL : 0)).close();
  files_->commit();
}

}  // namespace railyard::mpiio
