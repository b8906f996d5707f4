"""An application's state in real file formats, which defeat shortcuts that random bytes allow."""

import io
import json
import os
import random
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

from harness.checksums import with_own_crc
from harness.trees import MIB, make_tree

# As `cp -p` or an unpacked archive leave it. Files of different steps then differ only in bytes.
_OLD_TIME_S = 1_600_000_000


def _write_zarr(folder: Path, dice: random.Random) -> None:
    """Each chunk ends in its own CRC32C, so all chunks have the same size and the same CRC32C."""
    # More than 64 files make a transfer keep receipts.
    chunks = [dice.randbytes(1024) for _ in range(dice.choice((2, 2, 3, 3, 5, 5, 70)))]
    metadata = {"zarr_format": 3, "node_type": "array", "shape": [1024 * len(chunks)],
                "data_type": "uint8", "fill_value": 0, "chunk_key_encoding": {"name": "default"},
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1024]}},
                "codecs": [{"name": "bytes"}, {"name": "crc32c"}]}
    make_tree(folder / "field.zarr", {
        "zarr.json": json.dumps(metadata).encode(),
        **{f"c/{number}": with_own_crc(chunk) for number, chunk in enumerate(chunks)}})


def _write_hdf5(folder: Path, dice: random.Random) -> None:
    import h5py

    with h5py.File(folder / "mesh.h5", "w") as file:
        file.create_dataset("pressure", data=[dice.random() for _ in range(4096)], chunks=(512,),
                            fletcher32=True, track_times=False)


def _write_sqlite(folder: Path, dice: random.Random) -> None:
    with closing(sqlite3.connect(folder / "metrics.db")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE loss (value REAL)")
        database.executemany("INSERT INTO loss VALUES (?)", [(dice.random(),) for _ in range(50)])


def _write_tar(folder: Path, dice: random.Random) -> None:
    with tarfile.open(folder / "samples.tar", "w") as archive:
        member = tarfile.TarInfo("sample.bin")
        member.size = 3000
        archive.addfile(member, io.BytesIO(dice.randbytes(member.size)))


def _write_sparse(folder: Path, dice: random.Random) -> None:
    """It takes two parts in S3. Its holes lie where another step's file has data."""
    with open(folder / "heap.img", "wb") as file:
        file.truncate(6 * MIB)
        file.seek(dice.randrange(6) * MIB + 4096)
        file.write(dice.randbytes(5000))


def write_state(folder: Path, dice: random.Random) -> None:
    """Always the Zarr array, and some of the other formats."""
    _write_zarr(folder, dice)
    for write, chance in ((_write_hdf5, 0.7), (_write_sqlite, 0.7), (_write_tar, 0.7),
                          (_write_sparse, 0.3)):
        if dice.random() < chance:
            write(folder, dice)
    if dice.random() < 0.3:
        (folder / "current").symlink_to("field.zarr/zarr.json")
    if dice.random() < 0.5:
        for path in folder.rglob("*"):
            os.utime(path, (_OLD_TIME_S, _OLD_TIME_S), follow_symlinks=False)
