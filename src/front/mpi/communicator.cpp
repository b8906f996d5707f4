#include "front/mpi/communicator.hpp"

#include <atomic>
#include <climits>
#include <stdexcept>

namespace railyard::mpi {

int rank_in(MPI_Comm ranks) {
  int rank = 0;
  MpiGroup::check(MPI_Comm_rank(ranks, &rank));
  return rank;
}

int size_of(MPI_Comm ranks) {
  int size = 0;
  MpiGroup::check(MPI_Comm_size(ranks, &size));
  return size;
}

std::uintptr_t identity_of(MPI_Comm communicator) {
  static const int key = [] {
    int made = MPI_KEYVAL_INVALID;
    MpiGroup::check(
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &made, nullptr));
    return made;
  }();
  static std::atomic<std::uintptr_t> last = 0;
  void* known = nullptr;
  int is_known = 0;
  MpiGroup::check(MPI_Comm_get_attr(communicator, key, &known, &is_known));
  if (is_known == 0) {
    known = reinterpret_cast<void*>(++last);
    MpiGroup::check(MPI_Comm_set_attr(communicator, key, known));
  }
  return reinterpret_cast<std::uintptr_t>(known);
}

bool covers(MPI_Comm outer, MPI_Comm inner) {
  int joins_two_groups = 0;
  MpiGroup::check(MPI_Comm_test_inter(outer, &joins_two_groups));
  if (joins_two_groups != 0) return false;
  MPI_Group around = MPI_GROUP_NULL;
  MPI_Group within = MPI_GROUP_NULL;
  MPI_Group left_out = MPI_GROUP_NULL;
  MpiGroup::check(MPI_Comm_group(outer, &around));
  MpiGroup::check(MPI_Comm_group(inner, &within));
  MpiGroup::check(MPI_Group_difference(within, around, &left_out));
  int count = 0;
  MpiGroup::check(MPI_Group_size(left_out, &count));
  for (MPI_Group* group : {&around, &within, &left_out}) {
    if (*group != MPI_GROUP_EMPTY) MPI_Group_free(group);
  }
  return count == 0;
}

std::int64_t allreduce(MPI_Comm ranks, std::int64_t value, MPI_Op operation) {
  MpiGroup::check(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, operation, ranks));
  return value;
}

bool holds_for_all(MPI_Comm ranks, bool holds) {
  return allreduce(ranks, holds ? 1 : 0, MPI_MIN) == 1;
}

bool is_same_on_all(MPI_Comm ranks, std::int64_t value) {
  // The largest complement is that of the smallest value, so one reduction finds both bounds.
  std::int64_t bounds[] = {value, ~value};
  MpiGroup::check(MPI_Allreduce(MPI_IN_PLACE, bounds, 2, MPI_INT64_T, MPI_MAX, ranks));
  return bounds[0] == ~bounds[1];
}

RankAndCode first_failure(MPI_Comm ranks, int code) {
  RankAndCode first{code != 0 ? rank_in(ranks) : INT_MAX, code};
  MpiGroup::check(MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_2INT, MPI_MINLOC, ranks));
  return first;
}

std::string broadcast(MPI_Comm ranks, std::string bytes) {
  int size = static_cast<int>(bytes.size());
  MpiGroup::check(MPI_Bcast(&size, 1, MPI_INT, 0, ranks));
  bytes.resize(size);
  MpiGroup::check(MPI_Bcast(bytes.data(), size, MPI_BYTE, 0, ranks));
  return bytes;
}

std::vector<std::string> gather(MPI_Comm ranks, std::string_view bytes, const char* too_large) {
  const int rank = rank_in(ranks);
  const Layout layout = Layout::allgather(ranks, bytes.size(), too_large);
  std::string joined(rank == 0 ? layout.total : 0, '\0');
  MpiGroup::check(MPI_Gatherv(bytes.data(), layout.counts[rank], MPI_BYTE, joined.data(),
                              layout.counts.data(), layout.offsets.data(), MPI_BYTE, 0, ranks));
  std::vector<std::string> pieces(rank == 0 ? layout.counts.size() : 0);
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    pieces[index] = joined.substr(layout.offsets[index], layout.counts[index]);
  }
  return pieces;
}

std::string scatter(MPI_Comm ranks, const std::vector<std::string>& pieces, const char* too_large) {
  std::string joined;
  std::vector<std::uint64_t> sizes(size_of(ranks));
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    joined += pieces[index];
    sizes[index] = pieces[index].size();
  }
  MpiGroup::check(MPI_Bcast(sizes.data(), static_cast<int>(sizes.size()), MPI_UINT64_T, 0, ranks));
  const Layout layout(sizes, too_large);
  const int count = layout.counts[rank_in(ranks)];
  std::string own(count, '\0');
  MpiGroup::check(MPI_Scatterv(joined.data(), layout.counts.data(), layout.offsets.data(), MPI_BYTE,
                               own.data(), count, MPI_BYTE, 0, ranks));
  return own;
}

Layout::Layout(const std::vector<std::uint64_t>& sizes, const char* too_large) {
  for (const std::uint64_t size : sizes) {
    if (total + size > INT_MAX) throw std::runtime_error(too_large);
    offsets.push_back(static_cast<int>(total));
    counts.push_back(static_cast<int>(size));
    total += size;
  }
}

Layout Layout::allgather(MPI_Comm ranks, std::uint64_t own_size, const char* too_large) {
  std::vector<std::uint64_t> sizes(size_of(ranks));
  MpiGroup::check(MPI_Allgather(&own_size, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, ranks));
  return {sizes, too_large};
}

}  // namespace railyard::mpi
