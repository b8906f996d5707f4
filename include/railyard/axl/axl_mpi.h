/* The collective forms of axl.h's calls. Each succeeds on all ranks or fails on all; the ranks that
 * know the cause print it. Give every call on a transfer the communicator that created it. MPI is
 * used only inside these calls, on the calling thread. */
#ifndef RAILYARD_AXL_MPI_H
#define RAILYARD_AXL_MPI_H

#include <mpi.h>

#include "axl.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-identifier-naming) */

int AXL_Init_comm(MPI_Comm comm);
int AXL_Finalize_comm(MPI_Comm comm);

/* There is one state file for all: that which rank 0 names. Ids may differ between ranks. */
int AXL_Create_comm(axl_xfer_t type, const char* name, const char* state_file, MPI_Comm comm);

/* Each rank adds its own files, perhaps none. After a failure no rank has added any. */
int AXL_Add_comm(int id, int count, const char** sources, const char** destinations, MPI_Comm comm);

/* A folder that many ranks need is made by one of them. */
int AXL_Dispatch_comm(int id, MPI_Comm comm);

/* Railyard's addition. AXL_Resume on each rank works too. */
int AXL_Resume_comm(int id, MPI_Comm comm);

int AXL_Test_comm(int id, MPI_Comm comm);
int AXL_Wait_comm(int id, MPI_Comm comm);
int AXL_Cancel_comm(int id, MPI_Comm comm);
int AXL_Free_comm(int id, MPI_Comm comm);
int AXL_Stop_comm(MPI_Comm comm);

/* NOLINTEND(readability-identifier-naming) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
