/* A group for job.h, of an MPI communicator. It is all in this header, so it serves whichever MPI
 * the program is built with. Close the job before MPI_Finalize. */
#ifndef RAILYARD_JOB_MPI_H
#define RAILYARD_JOB_MPI_H

#include <mpi.h>
#include <stdlib.h>

#include "railyard/job.h"

/* NOLINTBEGIN: C, which C++ may include too. */

static inline int railyard_mpi_exchange(void* context, int channel,
                                        const railyard_message* outgoing, size_t outgoing_count,
                                        const railyard_message* incoming, size_t incoming_count) {
  MPI_Comm ranks = MPI_Comm_f2c((MPI_Fint)(intptr_t)context);
  const size_t count = incoming_count + outgoing_count;
  MPI_Request* requests = (MPI_Request*)malloc(count * sizeof(MPI_Request));
  int code = requests != NULL ? MPI_SUCCESS : MPI_ERR_NO_MEM;
  for (size_t index = 0; index < count && code == MPI_SUCCESS; ++index) {
    const int receives = index < incoming_count;
    const railyard_message* message =
        receives ? &incoming[index] : &outgoing[index - incoming_count];
    const int bytes = (int)message->bytes;
    const int peer = (int)message->peer;
    code = receives
               ? MPI_Irecv(message->data, bytes, MPI_BYTE, peer, channel, ranks, &requests[index])
               : MPI_Isend(message->data, bytes, MPI_BYTE, peer, channel, ranks, &requests[index]);
  }
  if (code == MPI_SUCCESS) code = MPI_Waitall((int)count, requests, MPI_STATUSES_IGNORE);
  free(requests);
  return code;
}

static inline void railyard_mpi_release(void* context) {
  MPI_Comm ranks = MPI_Comm_f2c((MPI_Fint)(intptr_t)context);
  MPI_Comm_free(&ranks);
}

/* Collective. The result is for one railyard_job_open(). An error of MPI ends the program. */
static inline railyard_group railyard_mpi_group(MPI_Comm communicator) {
  MPI_Comm ranks = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Comm_dup(communicator, &ranks);
  MPI_Comm_set_errhandler(ranks, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(ranks, &rank);
  MPI_Comm_size(ranks, &size);
  MPI_Query_thread(&level);
  MPI_Allreduce(MPI_IN_PLACE, &level, 1, MPI_INT, MPI_MIN, ranks);
  const railyard_group group = {(uint32_t)rank,
                                (uint32_t)size,
                                railyard_mpi_exchange,
                                railyard_mpi_release,
                                (void*)(intptr_t)MPI_Comm_c2f(ranks),
                                level == MPI_THREAD_MULTIPLE};
  return group;
}

/* NOLINTEND */

#endif
