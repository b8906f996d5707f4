#include "front/mpiio/communicators.hpp"

#include <atomic>

#include "railyard/mpi.hpp"

namespace railyard::mpiio {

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

}  // namespace railyard::mpiio
