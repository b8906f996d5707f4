/* The user's program that docs/guides/mpi-io.md runs: each rank writes its number to a file. */
#include <mpi.h>

int main(int argc, char** argv) {
  int rank = 0;
  MPI_File file = MPI_FILE_NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int failed = MPI_File_open(MPI_COMM_WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_WRONLY,
                                   MPI_INFO_NULL, &file) ||
                     MPI_File_write_at(file, (MPI_Offset)sizeof rank * rank, &rank, 1, MPI_INT,
                                       MPI_STATUS_IGNORE) ||
                     MPI_File_close(&file);
  MPI_Finalize();
  return failed;
}
