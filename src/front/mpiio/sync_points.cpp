// A rank's writes are private until the next sync point, which the manual calls a meeting: a
// barrier, a collective read, a resize or a sync. At a sync point:
//
//   1. Each rank learns where the others have written, and compares that with its AccessLog. If it
//      has read bytes that another had written, the file is poisoned: it is never committed again.
//   2. Each rank withdraws those of its writes that another has overwritten in a later round.
//   3. All ranks upload their writes and share the changes, or leave that to a commit that follows.
//   4. Where two ranks wrote the same range in one round, their order is unknown. That is harmless
//      if each still finds its own bytes there, and otherwise poisons the file.

#include <fmt/core.h>

#include <algorithm>

#include "front/intercept/next.hpp"
#include "front/mpiio/errors.hpp"
#include "front/mpiio/shared_file.hpp"
#include "railyard/text.hpp"

namespace railyard::mpiio {
namespace {

constexpr std::uint64_t compared_at_once_bytes = 1 << 20;
constexpr std::string_view how_to_order =
    "put an MPI_Barrier of all its ranks, an MPI_File_sync or an H5Fflush between the two";

enum Vote : std::uint8_t { has_written = 1, is_busy = 2 };

std::int64_t allreduce_or(int flags, const MpiGroup& group) {
  return mpi::allreduce(group.communicator(), flags, MPI_BOR);
}

std::vector<AccessLog::Write> writes_of_others(const std::vector<AccessLog::Write>& own,
                                               const MpiGroup& group, const std::string& location) {
  constexpr std::uint64_t words_each = sizeof(AccessLog::Write) / sizeof(std::uint64_t);
  const std::string too_large =
      printable(location) +
      ": it has been written in too many pieces; write longer ones, or sync more often";
  const auto [offsets, counts, total] =
      mpi::Layout::allgather(group.communicator(), own.size() * words_each, too_large.c_str());
  std::vector<AccessLog::Write> all(total / words_each);
  MpiGroup::check(MPI_Allgatherv(own.data(), counts[group.rank()], MPI_UINT64_T, all.data(),
                                 counts.data(), offsets.data(), MPI_UINT64_T,
                                 group.communicator()));
  const auto first = all.begin() + offsets[group.rank()] / static_cast<int>(words_each);
  all.erase(first, first + std::ssize(own));
  return all;
}

/// Hashes the ranges in pieces. Returns each piece's offset and hash.
std::vector<std::pair<std::uint64_t, std::size_t>> hashes_of(const File& file,
                                                             const RangeSet& ranges) {
  std::vector<std::pair<std::uint64_t, std::size_t>> hashes;
  std::string bytes;
  for (const auto& [start, to] : ranges) {
    for (std::uint64_t from = start; from < to; from += compared_at_once_bytes) {
      bytes.resize(std::min(to - from, compared_at_once_bytes));
      bytes.resize(file.read(from, bytes));
      hashes.emplace_back(from, std::hash<std::string>()(bytes));
    }
  }
  return hashes;
}

}  // namespace

void SharedFile::prepare_sync_points() {
  int threads = MPI_THREAD_SINGLE;
  MpiGroup::check(MPI_Query_thread(&threads));
  has_threads_ = allreduce_or(threads == MPI_THREAD_MULTIPLE ? 1 : 0, *group_) != 0;
  voters_.emplace(group_->communicator());
  restart_access_log();
}

// On some rank, another thread may be at a barrier, waiting for the votes of ranks that are already
// closing the file. So those ranks cast the votes that they have missed.
void SharedFile::end_sync_points() {
  std::unique_lock count(counting_);
  is_closing_ = true;
  count.unlock();
  const std::int64_t most = mpi::allreduce(group_->communicator(), votes_, MPI_MAX);
  const std::lock_guard vote(voting_);
  for (; votes_ < most; ++votes_) allreduce_or(is_busy, *voters_);
}

// Threads may pass the barriers of two communicators in any order, so with MPI_THREAD_MULTIPLE only
// the communicator that opened the file gives sync points.
bool SharedFile::is_sync_barrier(MPI_Comm barrier) {
  const std::uintptr_t identity = mpi::identity_of(barrier);
  if (identity == opened_with_ || has_threads_) return identity == opened_with_;
  const auto [known, is_new] = covers_group_.try_emplace(identity);
  if (is_new) known->second = mpi::covers(barrier, group_->communicator());
  return known->second;
}

void SharedFile::pass_barrier(MPI_Comm ranks) {
  if (!has_sync_points() || !is_sync_barrier(ranks)) return;
  std::unique_lock count(counting_);
  if (is_closing_) return;
  ++votes_;
  count.unlock();

  std::unique_lock vote(voting_);
  const std::unique_lock lock(collective_, std::try_to_lock);
  const std::int64_t votes =
      allreduce_or((lock ? 0 : is_busy) | (access_log_.has_writes() ? has_written : 0), *voters_);
  vote.unlock();
  if (votes == 0) access_log_.forget_reads();
  if (votes != has_written || has_diverged_) return;
  if (const int error = run_sync_point(Purpose::to_share)) {
    note_failed_write(error);
    has_diverged_ = true;
  }
}

void SharedFile::note_scattering(MPI_Comm ranks) {
  if (has(MPI_MODE_RDWR) && mpi::identity_of(ranks) == opened_with_) {
    scatterer_ = std::this_thread::get_id();
  }
}

// With threads, only the thread that called MPI_Scatterv counts: another thread's write may come
// before that call on one rank, and after it on the next.
bool SharedFile::syncs_after_writing() const {
  const std::thread::id scatterer = scatterer_;
  return has_threads_ ? scatterer == std::this_thread::get_id() : scatterer != std::thread::id();
}

int SharedFile::sync_point() {
  const std::lock_guard lock(collective_);
  // Once the ranks have diverged, every read fails anyway.
  return has_diverged_ ? MPI_SUCCESS : run_sync_point(Purpose::to_share);
}

int SharedFile::run_sync_point(Purpose purpose) {
  if (!has_sync_points()) return MPI_SUCCESS;
  const std::lock_guard alone(accessing_);
  if (allreduce_or(access_log_.has_writes() ? has_written : 0, *group_) == 0) {
    access_log_.forget_reads();
    return MPI_SUCCESS;
  }
  const auto poison_unless = [&](const std::function<void()>& check) {
    const int error = on_all(check);
    if (error != MPI_SUCCESS) note_failed_write(error);
    has_diverged_ = has_diverged_ || error != MPI_SUCCESS;
    return error;
  };
  const auto refuse = [&](std::string_view what, std::uint64_t offset) {
    throw MpiError(MPI_ERR_IO, location_,
                   fmt::format("rank {} {}, at offset {}, so it stays as of its last sync",
                               group_->rank(), what, offset),
                   how_to_order);
  };

  AccessLog::Conflicts found;
  if (const int error = poison_unless([&] {
        found = access_log_.compare(writes_of_others(access_log_.writes(), *group_, location_));
        if (found.stale) refuse("read old bytes where another had written", *found.stale);
      })) {
    return error;
  }
  std::vector<std::pair<std::uint64_t, std::size_t>> own;
  if (const int error = on_all([&] {
        own = hashes_of(*file_, found.contested);
        std::vector<internal::Range> overwritten;
        for (const auto& [from, to] : found.overwritten) overwritten.push_back({from, to});
        internal::withdraw(*file_, overwritten);
      })) {
    return error;
  }
  if (purpose == Purpose::to_commit && allreduce_or(own.empty() ? 0 : 1, *group_) == 0)
    return MPI_SUCCESS;
  if (const int error = on_all([&] { internal::share(*files_, group_); })) return error;
  const int error = poison_unless([&] {
    const auto changed = std::ranges::mismatch(own, hashes_of(*file_, found.contested)).in1;
    if (changed != own.end()) refuse("and another wrote different bytes", changed->first);
  });
  restart_access_log();
  return error;
}

void SharedFile::restart_access_log() {
  const std::int64_t entered_ns = AccessLog::now_ns();
  MpiGroup::check(NEXT(PMPI_Barrier)(group_->communicator()));
  access_log_.restart(entered_ns, AccessLog::now_ns());
}

}  // namespace railyard::mpiio
