"""ordering.py THREAD_LEVEL: ranks that touch the same bytes between two syncs. Run by mpirun."""

import os
import sys
import threading

import mpi4py

mpi4py.rc.thread_level = sys.argv[1]
from mpi4py import MPI  # noqa: E402

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
SIZE = 10_000


def open_file(name, ranks=WORLD, mode=MPI.MODE_RDWR | MPI.MODE_CREATE):
    return MPI.File.Open(ranks, f"railyard:box/{name}", mode)


def fresh(name, ranks=WORLD):
    file = open_file(name, ranks)
    file.Write_at_all(0, b"." * SIZE * (ranks.rank == 0))
    file.Sync()
    return file


def read(file, offset=0, size=SIZE):
    data = bytearray(size)
    file.Read_at(offset, data)
    return bytes(data)


def mark(rank, size=SIZE):
    return str(rank).encode() * size


def by_message(sender, receiver):
    if RANK == sender:
        WORLD.send(None, receiver)
    if RANK == receiver:
        WORLD.recv(source=sender)


def by_way_of_a_third(sender, receiver):
    third = RANKS - sender - receiver
    by_message(sender, third)
    by_message(third, receiver)


def by_polling(sender, receiver):
    if RANK == sender:
        WORLD.Isend(b"", receiver).Wait()
    if RANK == receiver:
        request = WORLD.Irecv(bytearray(), sender)
        while not request.Test():
            os.sched_yield()


def by_pair(sender, receiver):
    if RANK in (sender, receiver):
        PAIRS[RANKS - sender - receiver].Barrier()


PAIRS = [WORLD.Split(RANK == left_out) for left_out in range(RANKS)]
WAYS = {"barrier": lambda sender, receiver: WORLD.Barrier(),
        "broadcast": lambda sender, receiver: WORLD.bcast(0, sender),
        "ibarrier": lambda sender, receiver: WORLD.Ibarrier().Wait(),
        "topology": lambda sender, receiver: WORLD.Create_cart([RANKS]),
        "other": lambda sender, receiver: open_file("barrier", mode=MPI.MODE_RDONLY).Close(),
        "message": by_message, "third": by_way_of_a_third, "polling": by_polling, "pair": by_pair}


def every_way_of_ordering():
    """The highest rank goes first, so that no order by rank gives the same result."""
    for name, hand_over in WAYS.items():
        file = fresh(name)
        for rank in reversed(range(RANKS)):
            if rank == RANK:
                if rank < RANKS - 1:
                    assert read(file, 1) == mark(rank + 1) and file.Get_size() == SIZE + RANKS
                file.Write_at(1, mark(rank, SIZE + rank))
            if rank > 0:
                hand_over(rank, rank - 1)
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


def unordered_writes():
    file = fresh("unordered")
    file.Write_at(0, mark(RANK))
    WORLD.Barrier()
    assert read(file) == mark(RANKS - 1)
    file.Close()


def shared_pointer():
    file = open_file("shared")
    for _ in range(3):
        file.Write_shared(mark(RANK, 4))
    file.Write_ordered(mark(RANK, RANK + 1))
    assert file.Get_position_shared() == 12 * RANKS + 6
    file.Seek_shared(-6, MPI.SEEK_END)
    own = bytearray(RANK + 1)
    file.Read_ordered_begin(own)
    file.Read_ordered_end(own)
    assert own == mark(RANK, RANK + 1)
    file.Seek_shared(0)
    pieces = [bytearray(4) for _ in range(3)]
    MPI.Request.Waitall([file.Iread_shared(piece) for piece in pieces])
    assert sorted(WORLD.allreduce(pieces)) == [mark(rank // 3, 4) for rank in range(3 * RANKS)]
    file.Close()

    file = open_file("shared", mode=MPI.MODE_WRONLY | MPI.MODE_APPEND | MPI.MODE_SEQUENTIAL)
    file.Set_view(MPI.DISPLACEMENT_CURRENT)
    file.Write_ordered(b"abc"[RANK:RANK + 1])
    file.Close()


def atomic_mode():
    file = fresh("atomic")
    file.Set_atomicity(True)
    file.Set_view(0, MPI.BYTE, MPI.BYTE.Create_vector(100, 1, 100).Commit())
    for _ in range(5):
        file.Write_at(0, mark(RANK, 100))
        assert len(set(read(file, 0, 100))) == 1
    # No call of MPI's tells of this write.
    WORLD.Barrier()
    if RANK == 1:
        file.Write_at(0, b"=" * 100)
    while read(file, 0, 100) != b"=" * 100:
        os.sched_yield()
    file.Close()


def a_second_handle():
    """As PnetCDF writes fill values through one handle, and then data through another."""
    file = open_file("twice")
    file.Write_at_all(0, b"....." * (RANK == RANKS - 1))
    WORLD.Barrier()
    own, longer_lived = open_file("twice", MPI.COMM_SELF), open_file("twice", MPI.COMM_SELF)
    assert read(own, 4, 1) == b"."
    own.Write_at(RANK, mark(RANK, 1))
    own.Close()
    file.Close()
    assert read(longer_lived, 0, RANKS) == b"012"
    WORLD.Barrier()
    longer_lived.Write_at(4, b"!")
    longer_lived.Close()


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


for case in (every_way_of_ordering, collective_calls, barriers_of_other_communicators,
             unordered_writes, shared_pointer, atomic_mode, a_second_handle):
    case()
if sys.argv[1] == "multiple":
    barriers_beside_another_threads_calls()
