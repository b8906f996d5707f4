"""Python file objects for the files of a container."""

import codecs
import errno
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from railyard import _native
from railyard._calls import Name, Setting, encode, interruptibly, settings_of
from railyard._call_stack import descriptor_for_dcp, failed_exits

if TYPE_CHECKING:
    from _typeshed import OpenBinaryMode, OpenTextMode, ReadableBuffer, WriteableBuffer

# Larger reads and writes bypass the buffer.
_BUFFER_BYTES = 256 * 1024
_READ_BUFFER_BYTES = 64 * 1024
_PIECE_BYTES = 32 * 1024 * 1024
_FLAGS = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT}


def _piece_of(buffer: "ReadableBuffer") -> memoryview:
    """Limits the buffer to _PIECE_BYTES. Ctrl-C cannot abandon a call that uses the caller's
    memory, so each such call is kept short."""
    return memoryview(buffer).cast("B")[:_PIECE_BYTES]


class Readable(Protocol):
    def size(self) -> int: ...
    def read(self, offset: int, buffer: "WriteableBuffer", /) -> int: ...


_File = TypeVar("_File", bound=Readable)


class RawReader(io.RawIOBase, Generic[_File]):
    def __init__(self, file: _File, name: str, mode: str = "rb") -> None:
        self._file, self.name, self.mode = file, name, mode
        self._position = file.size() if "a" in mode else 0

    def readable(self) -> bool:
        return "r" in self.mode or "+" in self.mode

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        piece = _piece_of(buffer)
        if len(piece) > _BUFFER_BYTES:
            count = self._open_file().read(self._position, piece)
            self._position += count
        else:
            content = self._read_own(len(piece))
            count = len(content)
            piece[:count] = content
        return count

    def readall(self) -> bytes:
        return self.read_exactly(self._open_file().size())

    def read_exactly(self, count: int) -> bytes:
        """Gives fewer only at the file's end."""
        return self._read_own(max(min(count, self._open_file().size() - self._position), 0))

    def _read_own(self, most: int) -> bytes:
        """Reads into a private buffer, so that Ctrl-C can abandon the call. BytesIO returns that
        buffer without copying it."""
        file, start, done = self._open_file(), self._position, 0
        room = io.BytesIO(bytes(most))
        while done < most and (count := interruptibly(
                lambda: file.read(start + done, room.getbuffer()[done:done + _PIECE_BYTES]))):
            done += count
        self._position += done
        room.truncate(done)
        return room.getvalue()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        file = self._open_file()
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError(f"whence is {whence}; give 0, 1 or 2")
        offset += file.size() if whence == os.SEEK_END else self._position * whence
        if offset < 0:
            raise OSError(errno.EINVAL, "cannot seek before the start", self.name)
        self._position = offset
        return offset

    def _open_file(self) -> _File:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._file


class RawFile(RawReader[_native.File]):
    def writable(self) -> bool:
        return not is_read_only(self.mode)

    def fileno(self) -> int:
        return descriptor_for_dcp()

    def write(self, buffer: "ReadableBuffer") -> int:
        file, offset = self._open_file(), None if "a" in self.mode else self._position
        piece = _piece_of(buffer)
        self._position = file.write(offset, piece)
        return len(piece)

    def truncate(self, size: int | None = None) -> int:
        file, end = self._open_file(), self._position if size is None else size
        if end < 0:
            raise OSError(errno.EINVAL, "cannot truncate before the start", self.name)
        interruptibly(lambda: file.truncate(end))
        return end

    def close(self) -> None:
        if not self.closed:
            super().close()
            interruptibly(self._file.close)


class WholeFile(RawFile):
    """A file that gets its name when it is closed, unless its writing has failed."""

    def __init__(self, file: _native.File, name: str, mode: str) -> None:
        super().__init__(file, name, mode)
        self._earlier_exits = failed_exits()
        self._write_error: BaseException | None = None

    def write(self, buffer: "ReadableBuffer") -> int:
        try:
            count = super().write(buffer)
        except BaseException as error:
            self._write_error = error
            raise
        self._write_error = None
        return count

    def close(self) -> None:
        if self.closed:
            return
        if failed_exits() > self._earlier_exits:
            return self.abort()
        try:
            # A BufferedWriter closes its raw file even if its last flush has failed.
            if self._write_error:
                raise self._write_error
            interruptibly(self._file.give_name)
        finally:
            self.abort()

    def abort(self) -> None:
        """Closes the file. If it has no name yet, it is gone."""
        io.RawIOBase.close(self)
        vars(self).pop("_file", None)
        self._write_error = None


class BufferedReader(io.BufferedReader):
    """A large read fetches just what it asks for. The inherited one would go on to fill the buffer,
    which looks like reading straight on, and so begins a read-ahead."""

    def __init__(self, raw: RawReader[Any]) -> None:
        super().__init__(raw, _READ_BUFFER_BYTES)
        self._raw = raw

    @property
    def size(self) -> int:
        return int(self._raw._open_file().size())

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < _READ_BUFFER_BYTES:
            return super().read(size)
        position = self.tell()
        super().seek(0, os.SEEK_END)  # Unlike a seek to a position, this always empties the buffer.
        self._raw.seek(position)
        try:
            return self._raw.read_exactly(size)
        finally:
            self.tell()  # It renews the buffer's idea of the raw position.


class BufferedWriter(io.BufferedIOBase):
    """Not an io.BufferedWriter, which pandas takes for a local file, and writes to by its name."""

    def __init__(self, raw: RawReader[Any]) -> None:
        self._inner = io.BufferedWriter(raw, _BUFFER_BYTES)
        # As attributes, they add no call to each write, and no frame to descriptor_for_dcp's stack.
        for name in ("close", "fileno", "flush", "mode", "name", "raw", "seek", "seekable", "tell",
                     "truncate", "writable", "write"):
            vars(self)[name] = getattr(self._inner, name)

    @property
    def closed(self) -> bool:
        return self._inner.closed


def is_written_whole(mode: str) -> bool:
    return "w" in mode or "x" in mode


def is_read_only(mode: str) -> bool:
    return "r" in mode and "+" not in mode


def connect(container: Name, version: str | None, read_only: bool,
            settings: Mapping[str, Setting], on_request: bool = False) -> _native.FileSystem:
    return interruptibly(lambda: _native.FileSystem(
        encode(container), encode(version), read_only, on_request, settings_of(settings)))


def make_folders(tree: _native.FileSystem, path: bytes) -> None:
    if path.strip(b"/") and tree.status(path) is None:
        make_folders(tree, os.path.dirname(path.rstrip(b"/")))
        with suppress(FileExistsError):
            tree.make_folder(path)


def flags_of(mode: str) -> int:
    kind = mode.replace("+", "", 1).replace("t" if "t" in mode else "b", "", 1)
    if kind not in _FLAGS:
        raise ValueError(f"invalid mode: {mode!r}")
    return _FLAGS[kind] | (os.O_RDWR if "+" in mode else os.O_WRONLY * (kind != "r"))


def open_raw(tree: _native.FileSystem, path: bytes, mode: str,
             permissions: int | None = None) -> RawFile:
    flags = flags_of(mode)

    def open_file() -> _native.File:
        if is_written_whole(mode):
            return tree.open(path, flags | _native.UNNAMED, permissions)
        if flags & os.O_CREAT:
            # Opening first also catches up with the log, which the folders' status may lag behind.
            with suppress(FileNotFoundError):
                return tree.open(path, flags, permissions)
            make_folders(tree, os.path.dirname(path))
        return tree.open(path, flags, permissions)

    opened = (interruptibly(open_file), os.fsdecode(path),
              mode.replace("t", "").replace("b", "") + "b")
    return WholeFile(*opened) if is_written_whole(mode) else RawFile(*opened)


def buffered(raw: RawReader[Any]) -> IO[bytes]:
    if is_read_only(raw.mode):
        return BufferedReader(raw)
    file: Any = io.BufferedRandom(raw, _BUFFER_BYTES) if "+" in raw.mode else BufferedWriter(raw)
    return file  # type: ignore[no-any-return]


@overload
def open(container: Name, path: Name, mode: "OpenBinaryMode", *, version: str | None = ...,
         **settings: Setting) -> IO[bytes]: ...


@overload
def open(container: Name, path: Name, mode: "OpenTextMode" = ..., *, version: str | None = ...,
         encoding: str | None = ..., errors: str | None = ..., newline: str | None = ...,
         **settings: Setting) -> IO[str]: ...


def open(container: Name, path: Name, mode: str = "r", *, version: str | None = None,
         encoding: Any = None, errors: Any = None, newline: Any = None,
         **settings: Setting) -> IO[Any]:
    """Like the built-in, for a file of a container's newest tree or of a version. Writing makes
    the container and the folders above the file, and closing commits it. With "w" or "x", a
    `with` block that raises commits nothing."""
    # Validate all arguments first, since opening may empty the file.
    flags_of(mode)
    if "b" in mode and (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode takes no encoding, errors or newline")
    io.TextIOWrapper(io.BytesIO(), encoding, errors, newline)
    codecs.lookup_error(errors or "strict")
    tree = connect(container, version, is_read_only(mode), settings)
    file = buffered(open_raw(tree, encode(path), mode))
    if "b" in mode:
        return file
    text = io.TextIOWrapper(file, encoding, errors, newline)
    vars(text)["mode"] = mode
    return text
