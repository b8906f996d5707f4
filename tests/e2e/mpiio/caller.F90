! Each rank writes its rows of a matrix to the file that the argument names, and then reads
! those of the next rank.
program caller
#ifdef MODERN
  use mpi_f08
  implicit none
  type(MPI_File) :: file
  type(MPI_Datatype) :: block
  type(MPI_Status) :: status
  type(MPI_Request) :: request
#else
  use mpi
  implicit none
  integer :: file, block, request, status(MPI_STATUS_SIZE)
#endif
  integer, parameter :: rows = 5, columns = 40
  integer :: rank, ranks, error, i, next
  integer, asynchronous :: values(rows * columns)
  character(len=1000) :: name

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call get_command_argument(1, name)
  call MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_RDWR + MPI_MODE_CREATE, MPI_INFO_NULL, file, error)
  if (error /= MPI_SUCCESS) stop 1

  call view(rank)
  values = [(1000 * rank + i, i = 1, size(values))]
  call MPI_File_write_all(file, values, size(values), MPI_INTEGER, status, error)
  if (error /= MPI_SUCCESS) stop 2
  call MPI_Barrier(MPI_COMM_WORLD, error)

  next = mod(rank + 1, ranks)
  call view(next)
  call MPI_File_iread(file, values, size(values), MPI_INTEGER, request, error)
  call MPI_Wait(request, status, error)
  if (any(values /= [(1000 * next + i, i = 1, size(values))])) stop 3
  call MPI_File_sync(file, error)
  if (error /= MPI_SUCCESS) stop 5
  call MPI_File_close(file, error)
  if (error /= MPI_SUCCESS) stop 4
  call MPI_Finalize(error)

contains

  subroutine view(owner)
    integer, intent(in) :: owner
    call MPI_Type_create_subarray(2, [rows * ranks, columns], [rows, columns], [rows * owner, 0], &
                                  MPI_ORDER_FORTRAN, MPI_INTEGER, block, error)
    call MPI_Type_commit(block, error)
    call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_INTEGER, block, "native", MPI_INFO_NULL, error)
  end subroutine

end program
