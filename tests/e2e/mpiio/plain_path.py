"""plain_path.py [die]: mixes MPI-IO and POSIX calls on a file of the folder that it runs in."""

import os
import signal
import sys
from pathlib import Path

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
PATH = Path("out.dat")


def refusal(name, mode):
    try:
        MPI.File.Open(WORLD, name, mode).Close()
    except MPI.Exception as error:
        return error.Get_error_class()
    return None


if RANK == 0:
    PATH.write_bytes(b"head")
WORLD.Barrier()
assert refusal(PATH.name, MPI.MODE_WRONLY | MPI.MODE_CREATE | MPI.MODE_EXCL) == MPI.ERR_FILE_EXISTS
assert refusal("absent/f", MPI.MODE_WRONLY | MPI.MODE_CREATE) == MPI.ERR_NO_SUCH_FILE
assert refusal("gone", MPI.MODE_WRONLY | MPI.MODE_CREATE | MPI.MODE_DELETE_ON_CLOSE) is None

file = MPI.File.Open(WORLD, PATH.name, MPI.MODE_RDWR | MPI.MODE_APPEND)
assert PATH.stat().st_size == 4
file.Write_ordered(str(RANK).encode())
file.Sync()
assert PATH.stat().st_size == 4 + RANKS and PATH.read_bytes() == b"head012"
file.Write_at_all(RANK, b"x")
if sys.argv[1:] == ["die"]:
    file.Set_size(1)
    os.kill(os.getpid(), signal.SIGKILL)
if RANK == 0:
    os.rename(PATH, "moved")
file.Sync()
file.Write_at(3 + RANK, b"y")
WORLD.Barrier()
found = bytearray(7)
file.Read_at(0, found)
assert found == b"xxxyyy2"
WORLD.Barrier()
if RANK == 0:
    os.rename("moved", PATH)
    descriptor = os.open(PATH, os.O_WRONLY)
    os.write(descriptor, b"older")
file.Write_at(0, b"xxxd012")
file.Close()
assert PATH.read_bytes() == b"xxxd012"
