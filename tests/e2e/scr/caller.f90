! Makes each call of the Fortran binding, and prints the checkpoint that it restarted from.
program caller
  use mpi
  implicit none
  include 'scrf.h'
  character(len=SCR_MAX_FILENAME) :: name, own, path
  character(len=1) :: short
  integer :: error, rank, flag, state

  call MPI_INIT(error)
  call MPI_COMM_RANK(MPI_COMM_WORLD, rank, error)
  write (own, '(a, i0)') 'state-', rank

  call SCR_CONFIG('SCR_CHECKPOINT_INTERVAL=1  ', name, error); call expect(.true.)
  call SCR_CONFIG('SCR_CHECKPOINT_INTERVAL', name, error); call expect(name == '1')
  call SCR_GET_VERSION(name, error); call expect(name == 'v3.1.0')
  call SCR_ROUTE_FILE(own, short, error)
  if (error == SCR_SUCCESS) error stop 'a path was cut short'
  call SCR_INIT(error); call expect(.true.)

  name = 'afresh'
  call SCR_HAVE_RESTART(flag, name, error); call expect(.true.)
  if (rank == 0) print '(a)', trim(name)
  if (flag == 1) then
    call SCR_CURRENT(name, error); call expect(.true.)
    call SCR_HAVE_RESTART(flag, name, error); call expect(flag == 1)
    call SCR_START_RESTART(name, error); call expect(name == 'named')
    call open_own_file()
    read (10, *) state
    close (10)
    call SCR_COMPLETE_RESTART(1, error); call expect(state == 100 + rank)
  else
    call SCR_NEED_CHECKPOINT(flag, error); call expect(flag == 1)
    call SCR_START_CHECKPOINT(error); call write_state()
    call SCR_COMPLETE_CHECKPOINT(1, error); call expect(.true.)
    call SCR_START_OUTPUT('plot', SCR_FLAG_OUTPUT, error); call write_state()
    call SCR_COMPLETE_OUTPUT(1, error); call expect(.true.)
    name = 'named'
    call SCR_START_OUTPUT(name, SCR_FLAG_CHECKPOINT, error); call write_state()
    call SCR_COMPLETE_OUTPUT(1, error); call expect(.true.)
    call SCR_DELETE('scr.dataset.1', error); call expect(.true.)
    call SCR_DROP('plot', error); call expect(.true.)
  end if

  call SCR_SHOULD_EXIT(flag, error); call expect(flag == 0)
  call SCR_FINALIZE(error); call expect(.true.)
  call MPI_FINALIZE(error)

contains

  ! The last call must have succeeded too.
  subroutine expect(holds)
    logical, intent(in) :: holds
    if (error /= SCR_SUCCESS .or. .not. holds) error stop 'a call went wrong'
  end subroutine

  subroutine open_own_file()
    call expect(.true.)
    call SCR_ROUTE_FILE(own, path, error); call expect(.true.)
    open (10, file=path)
  end subroutine

  subroutine write_state()
    call open_own_file()
    write (10, *) 100 + rank
    close (10)
  end subroutine
end program
