"""ordering.py THREAD_LEVEL: ranks that touch the same bytes between two syncs. Run by mpirun."""

import sys
import threading
import time

import mpi4py

mpi4py.rc.thread_level = sys.argv[1]
from mpi4py import MPI  # noqa: E402

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
SIZE = 10_000


def fresh(name, ranks=WORLD):
    file = MPI.File.Open(ranks, f"railyard:box/{name}", MPI.MODE_RDWR | MPI.MODE_CREATE)
    file.Write_at_all(0, b"." * SIZE * (ranks.rank == 0))
    file.Sync()
    return file


def read(file, offset=0, size=SIZE):
    data = bytearray(size)
    file.Read_at(offset, data)
    return bytes(data)


def mark(rank, size=SIZE):
    return str(rank).encode() * size


def in_turn(step):
    """Highest rank first, ordered by messages, which the library does not see."""
    for rank in reversed(range(RANKS)):
        if rank == RANK:
            step()
        WORLD.allreduce(0)


def fails(call):
    try:
        call()
    except MPI.Exception as error:
        return error.Get_error_class() == MPI.ERR_IO
    return False


def barriers():
    file = fresh("barriers")
    for rank in reversed(range(RANKS)):
        if rank == RANK:
            file.Write_at(1, mark(rank, SIZE + rank))
        WORLD.Barrier()
        assert read(file, 1) == mark(rank) and file.Get_size() == SIZE + RANKS
        WORLD.Barrier()
    file.Close()


def collective_calls():
    file = fresh("collective")
    for rank in reversed(range(RANKS)):
        file.Write_at_all(rank, mark(rank, 2) * (rank == RANK))
    file.Sync()
    assert read(file, 0, 5) == b"0012."
    WORLD.Barrier()
    file.Write_at(RANK, b"x")
    data = bytearray(5)
    file.Read_at_all(0, data)
    assert data == b"xxx2."
    file.Close()


def barriers_of_other_communicators():
    pair = WORLD.Split(RANK // 2)
    file = fresh(f"pair-{RANK // 2}", pair)
    file.Write_at(pair.rank, b"x")
    MPI.COMM_SELF.Barrier()
    WORLD.Barrier()
    assert read(file, pair.size - 1, 1) == b"x"
    file.Close()


def harmless_overlaps():
    began = time.monotonic()
    file = fresh("harmless")
    assert read(file) == b"." * SIZE
    # However slow the machine, this is longer than the ranks' clocks can be in doubt.
    time.sleep(2 * WORLD.allreduce(time.monotonic() - began, MPI.MAX))
    file.Write_at(0, b"=" * SIZE)
    assert read(file) == b"=" * SIZE
    file.Close()


def read_between_a_write_and_a_wider_one():
    file = fresh("widened")
    file.Write_at_all(0, b"a" * 10 * (RANK == 1))
    assert read(file, 50, 10) == b"." * 10
    file.Write_at_all(0, b"")
    file.Write_at_all(0, b"b" * 100 * (RANK == 1))
    file.Close()


def unordered_writes():
    file = fresh("rewritten")
    in_turn(lambda: file.Write_at(77, mark(RANK)))
    assert fails(file.Sync) and fails(file.Close)


def stale_read():
    file = fresh("stale")
    in_turn(lambda: file.Write_at(5000, b"x") if RANK == RANKS - 1 else read(file))
    WORLD.Barrier()
    assert fails(lambda: read(file)) and fails(file.Close)


def barriers_beside_another_threads_calls():
    file = fresh("threads")

    def work():
        for turn in range(5):
            file.Write_at_all(RANK, mark(turn, 1))
            file.Sync()
        file.Close()
    worker = threading.Thread(target=work)
    worker.start()
    while WORLD.allreduce(worker.is_alive()):
        WORLD.Barrier()


barriers()
if sys.argv[1] == "multiple":
    barriers_beside_another_threads_calls()
else:
    for case in (collective_calls, barriers_of_other_communicators, harmless_overlaps,
                 read_between_a_write_and_a_wider_one, unordered_writes, stale_read):
        case()
