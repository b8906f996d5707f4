"""NumPy's arrays in a checkpoint, each as a .npy file."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy

from railyard._calls import encode
from railyard._steps import Buffers, Ranges, Rest, Steps

_MIN_MAPPED_BYTES = 1 << 20


def _header_of(name: str, array: Any) -> bytes:
    """NumPy's own padding differs between its releases, so this is format 3.0, padded to 64."""
    if array.dtype.hasobject:
        raise TypeError(f"{name!r} holds Python objects; give arrays of plain values")
    text = repr({"descr": numpy.lib.format.dtype_to_descr(array.dtype), "fortran_order": False,
                 "shape": array.shape}).encode()
    text += b" " * (-(len(text) + 13) % 64) + b"\n"
    return b"\x93NUMPY\3\0" + struct.pack("<I", len(text)) + text


def _path_of(name: str) -> bytes:
    return encode(name) + b".npy"


def copy_arrays(steps: Steps, arrays: Mapping[str, Any]) -> Rest:
    small: Buffers = []

    def copy() -> None:
        large = []
        for name, value in arrays.items():
            if numpy.ma.isMaskedArray(value):
                raise TypeError(f"{name!r} has a mask; save its data and its mask apart")
            array = numpy.asarray(value)
            header = _header_of(name, array)
            if array.nbytes < _MIN_MAPPED_BYTES:
                small.append((_path_of(name), header + array.tobytes()))
            else:
                large.append((_path_of(name), header, array))
        files = steps.map_files([(path, len(header) + array.nbytes)
                                 for path, header, array in large])
        for file, (_, header, array) in zip(files, large):
            numpy.frombuffer(file, "u1", len(header)).data[:] = header
            numpy.ndarray(array.shape, array.dtype, file, len(header))[...] = array

    steps.together(copy)
    return lambda: small


def fill_arrays(steps: Steps, arrays: Mapping[str, Any]) -> None:
    headers: dict[str, bytes] = {}

    def describe() -> None:
        for name, array in arrays.items():
            if not (isinstance(array, numpy.ndarray) and array.flags.writeable):
                raise TypeError(f"{name!r} cannot be filled in place; give a writable array")
            _path_of(name)
            headers[name] = _header_of(name, array)

    def require(name: str, fits: bool) -> None:
        if not fits:
            raise ValueError(f"{name!r} was not saved as {arrays[name].dtype} of the shape "
                             f"{arrays[name].shape}; give an array like the one that was")

    steps.together(describe)
    sizes = steps.sizes_of([_path_of(name) for name in arrays])
    found = {name: bytearray(len(header)) for name, header in headers.items()}
    targets: dict[str, Any] = {}
    ranges: Ranges = []

    def plan() -> None:
        for (name, array), size in zip(arrays.items(), sizes):
            require(name, size == len(headers[name]) + array.nbytes)
            target = targets[name] = array if array.flags.c_contiguous else array.copy("C")
            ranges.append((_path_of(name), 0, found[name]))
            ranges.append((_path_of(name), len(headers[name]), target.reshape(-1).view("u1")))

    def finish() -> None:
        for name, array in arrays.items():
            require(name, found[name] == headers[name])
            if targets[name] is not array:
                array[...] = targets[name]

    steps.together(plan)
    steps.read(ranges)
    steps.together(finish)
