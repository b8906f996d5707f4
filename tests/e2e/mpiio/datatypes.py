"""Random views and memory layouts, checked against MPI's own packing. Run on one rank."""

import random

from mpi4py import MPI

ROOM = 1 << 16


def random_type(chance, depth):
    if depth == 0:
        return chance.choice([MPI.BYTE, MPI.INT, MPI.DOUBLE, MPI.SHORT_INT])
    inner, count = random_type(chance, depth - 1), chance.randint(1, 3)
    lengths = [chance.randint(0, 2) for _ in range(count - 1)] + [1]
    starts = [3 * index + chance.randint(0, 1) for index in range(count)]
    offsets = [start * inner.extent for start in starts]
    order = chance.choice([MPI.ORDER_C, MPI.ORDER_FORTRAN])
    spread = [chance.choice([MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC]) for _ in range(2)]
    blocks = [2 if way == MPI.DISTRIBUTE_CYCLIC and count > 1 else MPI.DISTRIBUTE_DFLT_DARG
              for way in spread]
    return chance.choice([
        inner.Dup,
        lambda: inner.Create_contiguous(count),
        lambda: inner.Create_vector(count, 2, 3),
        lambda: inner.Create_hvector(count, 1, inner.extent + 8),
        lambda: inner.Create_indexed(lengths, starts),
        lambda: inner.Create_hindexed(lengths, offsets),
        lambda: inner.Create_indexed_block(2, starts),
        lambda: inner.Create_hindexed_block(2, offsets),
        lambda: MPI.Datatype.Create_struct([1, 2], [0, inner.ub + 8], [inner, MPI.SHORT])
        .Create_resized(inner.lb, inner.extent + 16),
        lambda: inner.Create_subarray([3, 4], [count, 2], [3 - count, 1], order),
        lambda: inner.Create_darray(6, chance.randrange(6), [5, 7], spread, blocks, [2, 3], order),
        lambda: inner.Create_resized(inner.lb, inner.extent + 8)])().Commit()


def packed(memory, count, datatype):
    data = bytearray(count * datatype.size)
    MPI.COMM_SELF.Sendrecv([memory, count, datatype], 0, recvbuf=data)
    return data


def unpacked(data, count, datatype):
    memory = bytearray(ROOM)
    MPI.COMM_SELF.Sendrecv(data, 0, recvbuf=[memory, count, datatype])
    return memory


def check_view(file, seed):
    chance = random.Random(seed)
    in_memory, in_file = (random_type(chance, chance.randint(0, 2)) for _ in range(2))
    count, skipped = chance.randint(1, 3), chance.randint(0, 20)
    size = count * in_memory.size
    tiles = (skipped + size) // in_file.size + 1
    if max(tiles * in_file.extent, count * in_memory.extent) > ROOM // 2:
        return 0
    memory = chance.randbytes(ROOM)
    data = packed(memory, count, in_memory)
    expected = unpacked((bytes(skipped) + data).ljust(tiles * in_file.size, b"\0"), tiles, in_file)

    file.Set_size(0)
    file.Set_view(5, MPI.BYTE, in_file)
    file.Write_at(skipped, [memory, count, in_memory])
    file.Seek(0, MPI.SEEK_END)
    assert file.Get_position() == skipped + size, seed
    assert file.Get_byte_offset(skipped + size - 1) == file.Get_size() - 1, seed
    found, status = bytearray(ROOM), MPI.Status()
    file.Read_at(skipped, [found, count + 1, in_memory], status)
    assert status.Get_count(in_memory) == count and found == unpacked(data, count, in_memory), seed
    file.Set_view(5)
    found = bytearray(ROOM)
    file.Read(found)
    assert found == expected, seed
    return 1


def check_external32(file):
    file.Set_size(0)
    file.Set_view(0, MPI.INT, MPI.INT.Create_vector(2, 1, 2).Commit(), "EXTERNAL32")
    file.Write([bytes([1, 0, 0, 0, 2, 0, 0, 0]), MPI.INT])
    found = bytearray(8)
    file.Read_at(0, [found, MPI.INT])
    assert found == bytes([1, 0, 0, 0, 2, 0, 0, 0]) and file.Get_view()[3] == "EXTERNAL32"
    file.Set_view()
    found = bytearray(12)
    file.Read(found)
    assert found == bytes([0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 2])


FILE = MPI.File.Open(MPI.COMM_SELF, "railyard:box/f", MPI.MODE_RDWR | MPI.MODE_CREATE)
assert sum(check_view(FILE, seed) for seed in range(300)) > 250
check_external32(FILE)
FILE.Close()
