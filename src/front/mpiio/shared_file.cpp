#include "front/mpiio/shared_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <climits>
#include <random>

#include "front/mpiio/errors.hpp"
#include "front/mpiio/names.hpp"

namespace railyard::mpiio {

SharedFile::SharedFile(MPI_Comm communicator, std::string location, int access_mode)
    : group_(std::make_shared<MpiGroup>(communicator)),
      location_(std::move(location)),
      access_mode_(access_mode) {}

int SharedFile::open() {
  if (const int error = on_all([&] { check_access_mode(); })) return error;
  if (const int error = on_first([&] {
        Place place = find_place(location_);
        container_ = std::move(place.container);
        path_ = std::move(place.path);
        std::random_device random;
        token_ = fmt::format("{:08x}{:08x}", random(), random());
        connect(has(MPI_MODE_CREATE));
        if (has(MPI_MODE_CREATE)) create_file();
      })) {
    return error;
  }
  for (std::string* text : {&container_, &path_, &token_}) broadcast(*text);
  return on_all([&] {
    if (!files_) connect(false);
    // MPI holds calls to the access mode itself.
    file_ = files_->open(path_, has(MPI_MODE_RDONLY) ? O_RDONLY : O_RDWR);
  });
}

int SharedFile::resize(MPI_Offset bytes, bool only_grow) {
  std::uint64_t largest = 0;
  if (const int error = on_all([&] {
        if (has(MPI_MODE_RDONLY)) {
          throw Refusal(MPI_ERR_READ_ONLY, location_, "it is open read-only", "open it to write");
        }
        MPI_Offset bounds[] = {bytes, ~bytes};
        MpiGroup::check(
            MPI_Allreduce(MPI_IN_PLACE, bounds, 2, MPI_OFFSET, MPI_MAX, group_->communicator()));
        if (bounds[0] != ~bounds[1] || bytes < 0) {
          throw Refusal(MPI_ERR_ARG, location_, "the new size is negative, or differs among ranks",
                        "give the same size on all");
        }
        largest = file_->status().bytes;
      })) {
    return error;
  }
  MpiGroup::check(
      MPI_Allreduce(MPI_IN_PLACE, &largest, 1, MPI_UINT64_T, MPI_MAX, group_->communicator()));
  const auto wanted = static_cast<std::uint64_t>(bytes);
  const int error =
      on_all([&] { file_->truncate(only_grow ? std::max(wanted, largest) : wanted); });
  if (error != MPI_SUCCESS) note_failed_write(error);
  return error;
}

int SharedFile::sync() {
  // Opening is what brings in others' commits.
  if (has(MPI_MODE_RDONLY)) return on_all([&] { std::ignore = files_->open(path_, O_RDONLY); });
  if (const int error = on_all([&] {
        if (write_failure_ == MPI_SUCCESS) return;
        throw Refusal(write_failure_, location_, "a write failed, so it stays as of its last sync",
                      "open it again, and repeat what came after");
      })) {
    return error;
  }
  return on_all([&] { files_->commit(group_); });
}

int SharedFile::close() {
  if (has(MPI_MODE_DELETE_ON_CLOSE)) return on_first([&] { delete_file(location_); });
  return has(MPI_MODE_RDONLY) ? MPI_SUCCESS : sync();
}

/// Of the ranks that fail, the lowest speaks for all.
int SharedFile::on_all(const std::function<void()>& work) {
  const Failure failure = failure_of(work);
  const auto rank = static_cast<int>(group_->rank());
  struct {
    int rank;
    int error_class;
  } first{failure ? rank : INT_MAX, failure.error_class};
  MpiGroup::check(
      MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_2INT, MPI_MINLOC, group_->communicator()));
  // Programs open a file to learn whether it exists.
  const bool is_routine =
      first.error_class == MPI_ERR_NO_SUCH_FILE && !file_ && !has(MPI_MODE_CREATE);
  if (first.rank == rank && !is_routine) tell(failure.message);
  return first.error_class;
}

int SharedFile::on_first(const std::function<void()>& work) {
  return on_all([&] {
    if (group_->rank() == 0) work();
  });
}

void SharedFile::broadcast(std::string& text) {
  auto length = static_cast<int>(text.size());
  MpiGroup::check(MPI_Bcast(&length, 1, MPI_INT, 0, group_->communicator()));
  text.resize(length);
  MpiGroup::check(MPI_Bcast(text.data(), length, MPI_CHAR, 0, group_->communicator()));
}

void SharedFile::check_access_mode() const {
  int bounds[] = {access_mode_, ~access_mode_};
  MpiGroup::check(MPI_Allreduce(MPI_IN_PLACE, bounds, 2, MPI_INT, MPI_MAX, group_->communicator()));
  if (bounds[0] != ~bounds[1] ||
      has(MPI_MODE_RDONLY) + has(MPI_MODE_WRONLY) + has(MPI_MODE_RDWR) != 1 ||
      (has(MPI_MODE_RDONLY) && has(MPI_MODE_CREATE | MPI_MODE_EXCL))) {
    throw Refusal(MPI_ERR_AMODE, location_, "the access mode is not valid, or differs among ranks",
                  "give the same valid mode on all");
  }
  if (has(MPI_MODE_SEQUENTIAL)) {
    throw Refusal(MPI_ERR_UNSUPPORTED_OPERATION, location_,
                  "MPI_MODE_SEQUENTIAL needs a shared file pointer", "leave that mode out");
  }
}

void SharedFile::connect(bool create) {
  files_.emplace(
      container_,
      FileSystemOptions{
          .read_only = has(MPI_MODE_RDONLY), .create = create, .commits = CommitPolicy::on_request},
      Settings(), notice_handler());
}

/// A new file is committed at once, empty, so that all ranks open the same one.
void SharedFile::create_file() {
  for (auto end = path_.find('/'); end != std::string::npos; end = path_.find('/', end + 1)) {
    if (!files_->status(path_.substr(0, end))) files_->make_folder(path_.substr(0, end));
  }
  files_->open(path_, O_RDWR | O_CREAT | (has(MPI_MODE_EXCL) ? O_EXCL : 0)).close();
  files_->commit();
}

void delete_file(std::string_view location) {
  const Place place = find_place(location);
  const FileSystem files(place.container, {.create = false, .commits = CommitPolicy::on_request},
                         Settings(), notice_handler());
  files.remove_file(place.path);
  files.commit();
}

}  // namespace railyard::mpiio
