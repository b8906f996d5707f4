#include "front/mpiio/shared_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <random>

#include "front/mpiio/errors.hpp"
#include "railyard/text.hpp"

namespace railyard::mpiio {
namespace {

constexpr std::size_t max_known_communicators = 1024;

}  // namespace

SharedFile::SharedFile(MPI_Comm communicator, std::string location, int access_mode)
    : group_(std::make_shared<MpiGroup>(communicator)),
      location_(std::move(location)),
      access_mode_(access_mode) {}

int SharedFile::open() {
  if (const int error = on_all([&] { check_access_mode(); })) return error;
  if (const int error = on_first([&] {
        place_ = places::find_place(location_);
        connect(has(MPI_MODE_CREATE));
        if (!has(MPI_MODE_CREATE)) return;
        // A new file is committed at once, empty, so that all ranks open the same one.
        places::make_folders_above(*files_, place_.path);
        files_->open(place_.path, O_RDWR | creation_flags()).close();
        files_->commit();
      })) {
    return error;
  }
  for (std::string* text : {&place_.container, &place_.path})
    *text = mpi::broadcast(communicator(), *text);
  if (const int error = on_all([&] { open_file(); })) return error;
  return begin_sharing();
}

int SharedFile::open_in_mount() {
  if (const int error = on_all([&] { check_access_mode(); })) return error;
  const int flags = has(MPI_MODE_RDONLY) ? O_RDONLY : has(MPI_MODE_WRONLY) ? O_WRONLY : O_RDWR;
  if (const int error =
          on_first([&] { mounted_.emplace(location_, flags | creation_flags()).sync(); }))
    return error;
  if (const int error = on_all([&] {
        if (!mounted_) mounted_.emplace(location_, flags).sync();
      })) {
    return error;
  }
  const std::uint64_t id = mounted_->id();
  const bool is_one_file = mpi::is_same_on_all(communicator(), static_cast<std::int64_t>(id));
  const Failure failure = failure_of([&] {
    place_ = mounted_->place();
    open_file();
    if (!is_one_file || id_ != id)
      throw Error(ErrorKind::conflict, "the ranks do not all find the same file");
  });
  const int first = mpi::first_failure(communicator(), failure.error_class).rank;
  if (first == static_cast<int>(group_->rank())) {
    log_stderr(fmt::format("{} is left to the mount, with no rollback: {}", printable(location_),
                           failure.message));
  }
  return first == INT_MAX ? begin_sharing() : MPI_SUCCESS;
}

int SharedFile::creation_flags() const {
  return has(MPI_MODE_CREATE) ? O_CREAT | (has(MPI_MODE_EXCL) ? O_EXCL : 0) : 0;
}

void SharedFile::connect(bool create) {
  files_ = places::connect_to(place_, has(MPI_MODE_RDONLY), create);
}

void SharedFile::open_file() {
  if (!files_) connect(false);
  file_ = files_->open(place_.path, has(MPI_MODE_RDONLY) ? O_RDONLY : O_RDWR);
  id_ = file_->status().id;
  container_ = internal::resolve(place_.container).name;
}

int SharedFile::begin_sharing() {
  std::random_device random;
  token_ = mpi::broadcast(communicator(), fmt::format("{:08x}{:08x}", random(), random()));
  int threads = MPI_THREAD_SINGLE;
  MpiGroup::check(MPI_Query_thread(&threads));
  has_threads_ = !mpi::holds_for_all(communicator(), threads != MPI_THREAD_MULTIPLE);
  return on_all([&] {
    view_ = std::make_unique<View>(location_, 0, MPI_BYTE, MPI_BYTE, "native");
    shared_ =
        internal::open_in_group(*file_, group_, {token_, !has(MPI_MODE_WRONLY), has_threads_});
    if (has(MPI_MODE_APPEND)) position_ = size();
    shared_->set_pointer(position_);
  });
}

bool SharedFile::try_to_join(const std::shared_ptr<SharedFile>& host) {
  if (group_->size() > 1 || host->has(MPI_MODE_RDONLY) ||
      (host->has(MPI_MODE_WRONLY) && !has(MPI_MODE_WRONLY)) || host->id_ != id_ ||
      host->container_ != container_ || host->open_host())
    return false;
  host_ = host;
  if (has(MPI_MODE_APPEND)) shared_->set_pointer(position_ = size());
  return true;
}

std::shared_ptr<SharedFile> SharedFile::open_host() {
  const std::lock_guard lock(host_mutex_);
  if (host_ && host_->is_closed_) {
    shared_->commit(false);  // It has nothing to commit, but catches up.
    host_.reset();
  }
  return host_;
}

int SharedFile::resize(MPI_Offset bytes, bool only_grow) {
  if (const int error = on_all([&] {
        require_access(Direction::write);
        if (!mpi::is_same_on_all(communicator(), bytes) || bytes < 0) {
          throw MpiError(MPI_ERR_ARG, location_, "the new size is negative, or differs among ranks",
                         "give the same size on all");
        }
      })) {
    return error;
  }
  const auto host = open_host();
  if (host && host->has_other_writers()) {
    throw MpiError(MPI_ERR_FILE_IN_USE, location_, "other ranks have it open with this one",
                   "resize it through that handle");
  }
  return on_all([&] { (host ? host->shared_ : shared_)->resize(bytes, only_grow); });
}

int SharedFile::sync() { return commit(false); }

int SharedFile::commit(bool is_last) {
  // What the program has written through the mount is committed first, and so is shown.
  if (const int error = mounted_ ? on_all([&] { mounted_->sync(); }) : MPI_SUCCESS) return error;
  if (const auto host = open_host())
    return host->has_other_writers() || has(MPI_MODE_RDONLY) ? MPI_SUCCESS : host->commit(false);
  if (const int error = on_all([&] { shared_->commit(is_last); })) return error;
  return mounted_ && !has(MPI_MODE_RDONLY) ? on_all([&] { mounted_->sync(); }) : MPI_SUCCESS;
}

int SharedFile::close(bool is_finalizing) {
  int error = on_all([&] {
    if (mpi::is_same_on_all(communicator(), is_finalizing ? 1 : 0) || has(MPI_MODE_RDONLY)) return;
    throw MpiError(MPI_ERR_IO, location_,
                   "some ranks have ended without closing it, so it stays as of its last sync",
                   "see why they have ended");
  });
  if (error == MPI_SUCCESS && !has(MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE))
    error = commit(true);
  is_closed_ = true;
  shared_->close();
  if (!has(MPI_MODE_DELETE_ON_CLOSE)) return error;
  return on_first([&] { mounted_ ? mounted_->remove() : places::delete_file(place_); });
}

int SharedFile::set_atomic(bool is_atomic) {
  return on_all([&] {
    if (!mpi::is_same_on_all(communicator(), is_atomic ? 1 : 0)) {
      throw MpiError(MPI_ERR_ARG, location_, "the ranks ask for different atomicity",
                     "give the same flag on all");
    }
    shared_->set_atomic(is_atomic);
    is_atomic_ = is_atomic;
  });
}

int SharedFile::set_view(MPI_Offset displacement, MPI_Datatype etype, MPI_Datatype filetype,
                         const char* representation) {
  std::unique_ptr<View> view;
  if (const int error = on_all([&] {
        if (has(MPI_MODE_SEQUENTIAL)) {
          const MPI_Offset current = view_->byte_offset_of(newest_shared_position());
          if (displacement == MPI_DISPLACEMENT_CURRENT) displacement = current;
        }
        view = std::make_unique<View>(location_, displacement, etype, filetype, representation);
      })) {
    return error;
  }
  view_ = std::move(view);
  shared_->set_pointer(position_ = 0);
  return MPI_SUCCESS;
}

void SharedFile::require_access(Direction direction) const {
  if (direction == Direction::write && has(MPI_MODE_RDONLY))
    throw MpiError(MPI_ERR_READ_ONLY, location_, "it is open read-only", "open it to write");
  if (direction == Direction::read && has(MPI_MODE_WRONLY))
    throw MpiError(MPI_ERR_ACCESS, location_, "it is open write-only", "open it to read");
}

std::uint64_t SharedFile::access_at(Direction direction, MPI_Offset offset, const Memory& memory) {
  require_access(direction);
  const auto host = open_host();
  internal::GroupFile& file = *(host ? host->shared_ : shared_);
  return direction == Direction::read ? view_->read(file, offset, memory)
                                      : view_->write(file, offset, memory);
}

std::uint64_t SharedFile::access(Direction direction, const Memory& memory) {
  require_access(direction);
  return access_at(direction, position_.fetch_add(view_->etypes_in(memory)), memory);
}

std::uint64_t SharedFile::access_shared(Direction direction, const Memory& memory) {
  require_access(direction);
  const MPI_Offset etypes = view_->etypes_in(memory);
  if (etypes == 0) return 0;
  return access_at(direction, static_cast<MPI_Offset>(shared_->advance_pointer(etypes)), memory);
}

std::uint64_t SharedFile::access_ordered(Direction direction, const Memory& memory) {
  std::int64_t etypes = 0;
  // A rank with bad arguments still takes part. It meets the same error again below.
  failure_of([&] {
    require_access(direction);
    etypes = view_->etypes_in(memory);
  });
  const MPI_Offset start = newest_shared_position();
  std::int64_t end = 0;
  MpiGroup::check(MPI_Scan(&etypes, &end, 1, MPI_INT64_T, MPI_SUM, communicator()));
  shared_->set_pointer(start + mpi::allreduce(communicator(), end, MPI_MAX));
  return collectively(direction,
                      [&] { return access_at(direction, start + end - etypes, memory); });
}

std::uint64_t SharedFile::collectively(Direction direction,
                                       const std::function<std::uint64_t()>& access) {
  direction == Direction::read ? shared_->share() : shared_->begin_round();
  std::uint64_t bytes = 0;
  std::exception_ptr failure;
  try {
    bytes = access();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (direction == Direction::write) shared_->begin_round();
  if (failure) std::rethrow_exception(failure);
  return bytes;
}

MPI_Offset SharedFile::newest_shared_position() {
  const auto seen = static_cast<std::int64_t>(shared_->last_seen_pointer());
  return mpi::allreduce(communicator(), seen, MPI_MAX);
}

MPI_Offset SharedFile::shared_position() {
  return static_cast<MPI_Offset>(shared_->advance_pointer(0));
}

MPI_Offset SharedFile::size() {
  const auto host = open_host();
  return static_cast<MPI_Offset>((host ? host->shared_ : shared_)->size());
}

MPI_Offset SharedFile::target_of(MPI_Offset offset, int whence, MPI_Offset current) {
  const MPI_Offset base = whence == MPI_SEEK_END   ? view_->end_of(size())
                          : whence == MPI_SEEK_CUR ? current
                                                   : 0;
  if ((whence != MPI_SEEK_SET && whence != MPI_SEEK_CUR && whence != MPI_SEEK_END) ||
      offset < -base || offset > INT64_MAX - base) {
    throw MpiError(MPI_ERR_ARG, location_, "the seek leads outside the file",
                   "give an MPI_SEEK constant, and an offset that ends at 0 or later");
  }
  return base + offset;
}

void SharedFile::seek(MPI_Offset offset, int whence) {
  position_ = target_of(offset, whence, position_);
}

int SharedFile::seek_shared(MPI_Offset offset, int whence) {
  const MPI_Offset current = newest_shared_position();
  MPI_Offset target = 0;
  if (const int error = on_all([&] {
        shared_->announce();
        target = target_of(offset, whence, current);
      })) {
    return error;
  }
  shared_->set_pointer(mpi::allreduce(communicator(), target, MPI_MAX));
  return MPI_SUCCESS;
}

// With threads, one rank may be in the call while another has begun to close the file, so the ranks
// cannot count on meeting here.
bool SharedFile::is_covered_by(MPI_Comm collective) {
  if (collective == MPI_COMM_NULL || has_threads_) return false;
  if (is_covered_.size() > max_known_communicators) is_covered_.clear();
  const auto [known, is_new] = is_covered_.try_emplace(mpi::identity_of(collective));
  if (is_new) known->second = mpi::covers(collective, communicator());
  return known->second;
}

bool SharedFile::release(MPI_Comm collective) {
  if (collective == MPI_COMM_SELF) return false;
  if (!is_covered_by(collective)) {
    shared_->release();
    return true;
  }
  // MPI's own reduction is the quicker way to find that there is nothing to tell.
  if (!mpi::holds_for_all(communicator(), !shared_->has_news())) shared_->announce();
  return false;
}

/// Runs `work` on every rank. All return the error of the lowest rank that failed, which prints it.
int SharedFile::on_all(const std::function<void()>& work) {
  const Failure failure = failure_of(work);
  const auto [rank, error_class] = mpi::first_failure(communicator(), failure.error_class);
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
  if (!mpi::is_same_on_all(communicator(), access_mode_) ||
      has(MPI_MODE_RDONLY) + has(MPI_MODE_WRONLY) + has(MPI_MODE_RDWR) != 1 ||
      (has(MPI_MODE_RDONLY) && has(MPI_MODE_CREATE | MPI_MODE_EXCL)) ||
      (has(MPI_MODE_RDWR) && has(MPI_MODE_SEQUENTIAL))) {
    throw MpiError(MPI_ERR_AMODE, location_, "the access mode is not valid, or differs among ranks",
                   "give the same valid mode on all");
  }
}

}  // namespace railyard::mpiio
