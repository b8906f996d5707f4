// The MPI calls by which one rank can learn how far another has got, but for those on files. Each
// orders the accesses to shared files before it and after it, as it would on a file system that all
// ranks see alike.

#include <tuple>

#include "front/mpiio/handles.hpp"

namespace railyard::mpiio {
namespace {

/// `communicator` is the position of that argument in a blocking collective call, and else -1.
template <int communicator, class... Arguments>
int call_in_order(int (*call)(Arguments...), Arguments... arguments) {
  MPI_Comm collective = MPI_COMM_NULL;
  if constexpr (communicator >= 0) collective = std::get<communicator>(std::tie(arguments...));
  const Ordering ordering(collective);
  return call(arguments...);
}

template <class... Arguments>
std::tuple<Arguments...> parameters_of(int (*)(Arguments...));

}  // namespace
}  // namespace railyard::mpiio

using namespace railyard::mpiio;

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)

// The parameters' types come from <mpi.h>, so the compiler checks each call's count of them.
#define PARAMETER(call, n) std::tuple_element_t<n, decltype(parameters_of(call))> a##n
#define ARGUMENT(call, n) a##n
#define EACH_1(item, call) item(call, 0)
#define EACH_2(item, call) EACH_1(item, call), item(call, 1)
#define EACH_3(item, call) EACH_2(item, call), item(call, 2)
#define EACH_4(item, call) EACH_3(item, call), item(call, 3)
#define EACH_5(item, call) EACH_4(item, call), item(call, 4)
#define EACH_6(item, call) EACH_5(item, call), item(call, 5)
#define EACH_7(item, call) EACH_6(item, call), item(call, 6)
#define EACH_8(item, call) EACH_7(item, call), item(call, 7)
#define EACH_9(item, call) EACH_8(item, call), item(call, 8)
#define EACH_10(item, call) EACH_9(item, call), item(call, 9)
#define EACH_11(item, call) EACH_10(item, call), item(call, 10)
#define EACH_12(item, call) EACH_11(item, call), item(call, 11)
#define EACH_13(item, call) EACH_12(item, call), item(call, 12)

#define ORDERING(name, count, communicator)                                                \
  OWN_CALL(name, (EACH_##count(PARAMETER, PMPI_##name))) {                                 \
    return call_in_order<communicator>(NEXT(PMPI_##name), EACH_##count(ARGUMENT, unused)); \
  }

#if MPI_VERSION >= 4
#define WITH_LARGE(name, count, communicator) \
  ORDERING(name, count, communicator) ORDERING(name##_c, count, communicator)
#else
#define WITH_LARGE ORDERING
#endif

#define CALL(name, count) ORDERING(name, count, -1)
#define TRANSFER(name, count) WITH_LARGE(name, count, -1)
/// A collective call that has its communicator last, and its form that does not block.
#define COLLECTIVE(name, count, immediate, one_more) \
  WITH_LARGE(name, count, count - 1) TRANSFER(immediate, one_more)

// clang-format off
TRANSFER(Send, 6) TRANSFER(Bsend, 6) TRANSFER(Ssend, 6) TRANSFER(Rsend, 6)
TRANSFER(Isend, 7) TRANSFER(Ibsend, 7) TRANSFER(Issend, 7) TRANSFER(Irsend, 7)
TRANSFER(Recv, 7) TRANSFER(Irecv, 7) TRANSFER(Mrecv, 5) TRANSFER(Imrecv, 5)
TRANSFER(Sendrecv, 12) TRANSFER(Sendrecv_replace, 9)
CALL(Probe, 4) CALL(Iprobe, 5) CALL(Mprobe, 5) CALL(Improbe, 6)
CALL(Start, 1) CALL(Startall, 2) CALL(Request_get_status, 3)
CALL(Wait, 2) CALL(Waitany, 4) CALL(Waitall, 3) CALL(Waitsome, 5)
CALL(Test, 3) CALL(Testany, 5) CALL(Testall, 4) CALL(Testsome, 5)
#if MPI_VERSION >= 4
TRANSFER(Isendrecv, 12) TRANSFER(Isendrecv_replace, 9)
CALL(Pready, 2) CALL(Pready_list, 3) CALL(Pready_range, 3) CALL(Parrived, 3)
#endif

ORDERING(Barrier, 1, 0) CALL(Ibarrier, 2)
COLLECTIVE(Bcast, 5, Ibcast, 6)
COLLECTIVE(Gather, 8, Igather, 9) COLLECTIVE(Gatherv, 9, Igatherv, 10)
COLLECTIVE(Scatter, 8, Iscatter, 9) COLLECTIVE(Scatterv, 9, Iscatterv, 10)
COLLECTIVE(Allgather, 7, Iallgather, 8) COLLECTIVE(Allgatherv, 8, Iallgatherv, 9)
COLLECTIVE(Alltoall, 7, Ialltoall, 8) COLLECTIVE(Alltoallv, 9, Ialltoallv, 10)
COLLECTIVE(Alltoallw, 9, Ialltoallw, 10)
COLLECTIVE(Reduce, 7, Ireduce, 8) COLLECTIVE(Allreduce, 6, Iallreduce, 7)
COLLECTIVE(Reduce_scatter, 6, Ireduce_scatter, 7)
COLLECTIVE(Reduce_scatter_block, 6, Ireduce_scatter_block, 7)
COLLECTIVE(Scan, 6, Iscan, 7) COLLECTIVE(Exscan, 6, Iexscan, 7)
ORDERING(Comm_dup, 2, 0) ORDERING(Comm_dup_with_info, 3, 0) CALL(Comm_idup, 3)
ORDERING(Comm_split, 4, 0) ORDERING(Comm_split_type, 5, 0)
ORDERING(Comm_create, 3, 0) CALL(Comm_create_group, 4)
ORDERING(Cart_create, 6, 0) ORDERING(Cart_sub, 3, 0) ORDERING(Graph_create, 6, 0)
ORDERING(Dist_graph_create, 9, 0) ORDERING(Dist_graph_create_adjacent, 10, 0)
CALL(Intercomm_create, 6) CALL(Intercomm_merge, 3) CALL(Comm_spawn, 8) CALL(Comm_spawn_multiple, 9)
CALL(Comm_accept, 5) CALL(Comm_connect, 5) CALL(Comm_disconnect, 1)

// These are collective too, but must not wait for more than a rank's neighbours.
TRANSFER(Neighbor_allgather, 7) TRANSFER(Ineighbor_allgather, 8)
TRANSFER(Neighbor_allgatherv, 8) TRANSFER(Ineighbor_allgatherv, 9)
TRANSFER(Neighbor_alltoall, 7) TRANSFER(Ineighbor_alltoall, 8)
TRANSFER(Neighbor_alltoallv, 9) TRANSFER(Ineighbor_alltoallv, 10)
TRANSFER(Neighbor_alltoallw, 9) TRANSFER(Ineighbor_alltoallw, 10)

TRANSFER(Put, 8) TRANSFER(Rput, 9) TRANSFER(Get, 8) TRANSFER(Rget, 9)
TRANSFER(Accumulate, 9) TRANSFER(Raccumulate, 10)
TRANSFER(Get_accumulate, 12) TRANSFER(Rget_accumulate, 13)
CALL(Fetch_and_op, 7) CALL(Compare_and_swap, 7)
WITH_LARGE(Win_create, 6, 4) WITH_LARGE(Win_allocate, 6, 3) WITH_LARGE(Win_allocate_shared, 6, 3)
ORDERING(Win_create_dynamic, 3, 1) CALL(Win_free, 1)
CALL(Win_fence, 2) CALL(Win_sync, 1)
CALL(Win_start, 3) CALL(Win_complete, 1) CALL(Win_post, 3) CALL(Win_wait, 1) CALL(Win_test, 2)
CALL(Win_lock, 4) CALL(Win_unlock, 2) CALL(Win_lock_all, 2) CALL(Win_unlock_all, 1)
CALL(Win_flush, 2) CALL(Win_flush_all, 1) CALL(Win_flush_local, 2) CALL(Win_flush_local_all, 1)
    // clang-format on

    // NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
