"""hdf5_writer.py [STEPS]: a simulation that keeps two HDF5 files up to date, and can restart.

It prints "open" once it has opened them, and "NAME STEP" after each flush or close.
"""

import ctypes
import os
import sys
from itertools import count, islice
from typing import Any

import h5py
import numpy

# The first has a superblock that records whether the file is open for writing.
FORMATS = {"new.h5": "latest", "sub/old.h5": "earliest"}
_GROUPS_KEPT = 4


def open_file(name: str, mode: str, **options: Any) -> Any:
    """By H5Pset_fapl_railyard if DRIVER_LIBRARY names its library, and else as h5py would."""
    if "DRIVER_LIBRARY" in os.environ:
        setter = ctypes.CDLL(os.environ["DRIVER_LIBRARY"]).H5Pset_fapl_railyard
        container = os.environb.get(b"HDF5_DRIVER_CONFIG")
        h5py.register_driver("railyard", lambda fapl: setter(ctypes.c_int64(fapl.id), container))
        options["driver"] = "railyard"
    return h5py.File(name, mode, **options)


def content_at(step: int) -> dict[str, Any]:
    groups = range(max(1, step - _GROUPS_KEPT + 1), step + 1)
    return {"grid": numpy.arange(200_000) * step, "series": numpy.arange(300 * step),
            **{f"step-{each}/cells": numpy.full(1000 + each % 9 * 700, each) for each in groups}}


def step_in(path: str) -> int | None:
    """None unless the file opens, and holds exactly what belongs to one step."""
    try:
        with h5py.File(path, "r") as file:
            step = int(file.attrs["step"])
            content = content_at(step)
            is_right = set(file) == {name.split("/")[0] for name in content} and all(
                numpy.array_equal(file[name], values) for name, values in content.items())
            return step if is_right else None
    except (OSError, KeyError, RuntimeError, ValueError):
        return None


def _advance(file: Any, step: int) -> None:
    file.attrs["step"] = step
    content = content_at(step)
    for name in sorted(set(file) - {name.split("/")[0] for name in content}):
        del file[name]
    for name, values in content.items():
        if name == "series" and name not in file:
            file.create_dataset(name, data=values, maxshape=(None,), chunks=(1000,),
                                compression="gzip")
        elif name not in file:
            file[name] = values
        elif name == "series":
            file[name].resize(values.shape)
            file[name][-300:] = values[-300:]
        elif name == "grid":
            file[name][:] = values
        file[name].flush()


def _run(steps: int | None) -> None:
    files = {name: open_file(name, "a", libver=libver) for name, libver in FORMATS.items()}
    print("open", flush=True)
    done = {name: int(file.attrs.get("step", 0)) for name, file in files.items()}
    for _ in islice(count(), steps):
        for name, file in files.items():
            done[name] += 1
            if not file:
                mode = "w" if done[name] % 2 == 0 else "r+"
                file = files[name] = open_file(name, mode, libver=FORMATS[name])
            _advance(file, done[name])
        for name, file in files.items():
            file.close() if done[name] % 3 == 0 else file.flush()
            os.write(1, f"{name} {done[name]}\n".encode())


if __name__ == "__main__":
    _run(int(sys.argv[1]) if sys.argv[1:] else None)
