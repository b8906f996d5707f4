"""random_calls.py LIBRARY CONTAINER MODEL FLAGS SEED: a trial of fs.h that ends in a crash."""

import ctypes
import os
import signal
import struct
import sys
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path

from harness.file_model import Trial


class Options(ctypes.Structure):
    _fields_ = [("flags", ctypes.c_uint), ("version", c_char_p), ("staging", c_char_p),
                ("staging_bytes", c_uint64), ("settings", c_void_p)]


class Piece(ctypes.Structure):
    _fields_ = [("base", c_char_p), ("size", c_size_t)]


# Where struct stat has st_mode and st_size.
STATUS = struct.Struct({"x86_64": "24xI20xq"}.get(os.uname().machine, "16xI28xq"))


class Api:
    def __init__(self, library, container, flags):
        self.library = ctypes.CDLL(library)
        self.library.railyard_last_error.restype = c_char_p
        self.fs = c_void_p()
        self.call("fs_connect", container, byref(Options(flags, staging_bytes=4 << 20)),
                  byref(self.fs))

    def call(self, name, *arguments):
        encoded = [each.encode() if isinstance(each, str) else each for each in arguments]
        if code := getattr(self.library, f"railyard_{name}")(*encoded):
            raise OSError(code, self.library.railyard_last_error().decode())

    def __getattr__(self, name):
        """For rmdir, unlink, chmod and commit, which take what the model passes."""
        return lambda *arguments: self.call(f"fs_{name}", self.fs, *arguments)

    def open(self, path, flags):
        file = c_void_p()
        self.call("fs_open", self.fs, path, flags, 0o600, byref(file))
        return file

    def close(self, file):
        self.call("file_close", file)

    def sync(self, file):
        self.call("file_sync", file)

    def truncate(self, file, size):
        self.call("file_truncate", file, c_uint64(size))

    def read(self, file, offset, size):
        buffer, count, half = ctypes.create_string_buffer(size + 1), c_size_t(), size // 2
        start = ctypes.addressof(buffer)
        halves = (Piece * 2)((start, half), (start + half, size - half))
        self.call("file_readv", file, c_uint64(offset), halves, c_size_t(2), byref(count))
        return ctypes.string_at(buffer, count.value)

    def write(self, file, offset, pieces):
        vector = (Piece * len(pieces))(*((piece, len(piece)) for piece in pieces))
        self.call("file_writev", file, c_uint64(offset), vector, c_size_t(len(pieces)))

    def append(self, file, data):
        self.call("file_append", file, data, c_size_t(len(data)), None)

    def status(self, *call):
        status = ctypes.create_string_buffer(256)
        self.call(*call, status)
        return STATUS.unpack_from(status)

    def size(self, file):
        return self.status("file_stat", file)[1]

    def stat(self, path):
        return self.status("fs_stat", self.fs, path)

    def list(self, path):
        folder, name = c_void_p(), c_char_p()
        self.call("fs_opendir", self.fs, path, byref(folder))
        names = []
        while not self.call("dir_read", folder, byref(name), None) and name.value:
            names.append(name.value.decode())
        self.call("dir_close", folder)
        return names

    def mkdir(self, path):
        self.call("fs_mkdir", self.fs, path, 0o700)

    def rename(self, path, to):
        self.call("fs_rename", self.fs, path, to, 0)

    def symlink(self, path, target):
        self.call("fs_symlink", self.fs, target, path)

    def readlink(self, path):
        buffer = ctypes.create_string_buffer(100)
        self.call("fs_readlink", self.fs, path, buffer, byref(c_size_t(len(buffer))))
        return buffer.value.decode()


if __name__ == "__main__":
    library, container, model, flags, seed = sys.argv[1:]
    api = Api(library, container, int(flags))
    trial = Trial(Path(model), api, seed)
    trial.compare()
    trial.run(120)
    api.commit()
    trial.spoil_without_closing()
    os.kill(os.getpid(), signal.SIGKILL)
