"""Plain files and objects, to and from memory."""

import errno
import io
import itertools
import operator
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from typing import TYPE_CHECKING

from railyard import _native
from railyard._calls import (Name, Result, Setting, cancelled_by, client_for, each_of, encode,
                             interruptibly, monitored, settings_of)
from railyard._progress import Progress, reporting
from railyard._call_stack import descriptor_for_dcp, failed_exits

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Range = tuple[int, int]
_TO_THE_END = 2**64 - 1
# A thread of its own, for Ctrl-C, would cost a smaller write more than the write itself.
_MAX_DIRECT_BYTES = 256 * 1024


@dataclass(frozen=True)
class FileInfo:
    path: str
    type: str  # "file", "folder" or "link".
    bytes: int
    modified: datetime | None


def _file_info(fields: "_native._FileInfo") -> FileInfo:
    path, kind, size, modified_ns = fields
    return FileInfo(os.fsdecode(path), ("file", "folder", "link")[kind], size,
                    None if modified_ns is None
                    else datetime.fromtimestamp(modified_ns / 1e9, timezone.utc))


def range_of(offset: int, length: int | None) -> Range:
    wanted = operator.index(offset), _TO_THE_END if length is None else operator.index(length)
    if not all(0 <= number <= _TO_THE_END for number in wanted):
        raise ValueError(f"cannot read {length} bytes from byte {offset}; neither may be negative")
    return wanted


def split_root(location: Name) -> tuple[bytes, bytes]:
    """The bucket or the file system's root, and the path below it."""
    text = encode(location)
    if re.match(rb"file:///", text, re.IGNORECASE):
        text = text[len("file://"):]
    # The library refuses these, or reads them as S3.
    if url := re.match(rb"([\w.-]+://[^/]*|s3:.*|$)/?", text, re.IGNORECASE):
        return url[1], text[url.end():]
    return b"/", os.path.realpath(text)[1:] + b"/" * text.endswith(b"/")


def _sum_of(totals: "list[_native._Totals]") -> "_native._Totals":
    files = size = moved = 0
    rails, endpoints = Counter[str](), Counter[str]()
    for own in totals:
        files, size, moved = files + own[0], size + own[1], moved + own[2]
        rails.update(own[4])
        endpoints.update(own[5])
    return files, size, moved, 0, dict(rails), dict(endpoints)


def fetch_all(locations: Iterable[Name], settings: Mapping[str, Setting], progress: Progress = None,
              wanted: Range | None = None, in_pieces: bool = False) -> Iterator[memoryview]:
    """Yields each object, or the same range of each, in order."""
    paths = [split_root(location) for location in locations]
    names_by_root: dict[bytes, list[bytes]] = {}
    for root, name in paths:
        names_by_root.setdefault(root, []).append(name)
    readers = {root: _native.Prefetcher(root, names, [wanted] * len(names) if wanted else [], False,
                                        b"", in_pieces, settings_of(settings))
               for root, names in names_by_root.items()}
    with reporting(progress,
                   lambda: _sum_of([reader.progress() for reader in readers.values()])) as tick:
        for root, run in itertools.groupby(root for root, _ in paths):
            left = len(list(run))
            with cancelled_by(readers[root].cancel):
                while left and (fetched := readers[root].next(tick)):
                    _, offset, size, _, data = fetched
                    left -= offset + len(data) == size
                    if tick:
                        tick()
                    yield data


def get(location: Name, *, progress: Progress = None, **settings: Setting) -> memoryview:
    """Reads a whole object. The result is the writable buffer that the bytes arrived in."""
    [data] = fetch_all([location], settings, progress)
    return data


def get_range(location: Name, offset: int, length: int | None = None, *, progress: Progress = None,
              **settings: Setting) -> memoryview:
    """Reads `length` bytes, or all the rest, from `offset`. Fewer come if the object ends first."""
    [data] = fetch_all([location], settings, progress, range_of(offset, length))
    return data


def get_many(locations: Name | Iterable[Name], *, progress: Progress = None,
             **settings: Setting) -> list[memoryview]:
    """Reads whole objects, many at once, and returns them in order."""
    return list(fetch_all(each_of(locations), settings, progress))


def put(location: Name, data: "ReadableBuffer", *, progress: Progress = None,
        **settings: Setting) -> None:
    """Replaces an object, whole and durably. `data` must not change until this returns."""
    monitored(partial(_native.put, client_for(settings), encode(location), _bytes_of(data)),
              progress)


def _bytes_of(data: "ReadableBuffer") -> memoryview:
    view = memoryview(data)
    return view if view.c_contiguous else memoryview(view.tobytes())


def list_files(location: Name, *, recursive: bool = False, container: bool = False,
               version: str | None = None, **settings: Setting) -> list[FileInfo]:
    """What is in a folder, by paths below it, in byte order. With `container` or `version`, the
    location is a container, perhaps with a path appended."""
    name = encode(version) if container or version is not None else None
    return [_file_info(fields) for fields in monitored(partial(
        _native.list_files, client_for(settings), encode(location), recursive, name))]


def find(location: Name, **settings: Setting) -> FileInfo | None:
    fields = monitored(partial(_native.stat, client_for(settings), encode(location)))
    return _file_info(fields) if fields else None


def stat(location: Name, **settings: Setting) -> FileInfo:
    if found := find(location, **settings):
        return found
    error = FileNotFoundError(errno.ENOENT, f"{os.fsdecode(location)} does not exist")
    vars(error)["exit_code"] = 3
    raise error


def exists(location: Name, **settings: Setting) -> bool:
    """False only if the store shows that there is no such file or folder."""
    return find(location, **settings) is not None


def remove(location: Name, *, recursive: bool = False, **settings: Setting) -> int:
    """Removes a file or, with `recursive`, a folder. Returns how many files have gone."""
    return monitored(partial(_native.remove, client_for(settings), encode(location), recursive))


class Writer(io.RawIOBase):
    """Writes a stream of unknown length as one object, which appears whole when it is closed.

    Nothing appears after abort(), after a failure, if a `with` block raises, or if the writer is
    dropped without being closed.
    """

    mode = "wb"
    _stream: _native.ObjectWriter | None = None

    def __init__(self, location: Name, *, progress: Progress = None, **settings: Setting) -> None:
        self.name = os.fsdecode(location)
        self.parts = 0  # How many parts it was sent in, once it is closed.
        self._position, self._process = 0, os.getpid()
        self._failure: BaseException | None = None
        self._earlier_exits = failed_exits()
        self._monitor, self._reporting = _native.Monitor(), ExitStack()
        self._tick = self._reporting.enter_context(reporting(progress, self._monitor.progress))
        self._stream = self._run(partial(_native.ObjectWriter, client_for(settings),
                                         encode(location), self._monitor))

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return descriptor_for_dcp()

    def tell(self) -> int:
        return self._position

    def write(self, data: "ReadableBuffer") -> int:
        """Takes all of `data`, which may be reused at once."""
        stream, view = self._open_stream(), _bytes_of(data)
        try:
            if view.nbytes <= _MAX_DIRECT_BYTES:
                stream.write(view)
            else:
                self._run(partial(stream.write, view))
            if self._tick:
                self._tick()
        except BaseException as error:
            self._failure = error
            raise
        self._position += view.nbytes
        return view.nbytes

    def close(self) -> None:
        if self.closed or failed_exits() > self._earlier_exits:
            return self.abort()
        try:
            with self._reporting:
                self.parts = self._run(self._open_stream().close) or 1
        finally:
            self.abort()

    def abort(self) -> None:
        """Frees what has been sent, and leaves the old object, if any."""
        self._stream = None
        super().close()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.abort() if kind else self.close()

    def __del__(self) -> None:
        if self._stream and not self._failure and self._process == os.getpid():
            warnings.warn(f"{self.name} was never closed, and so is not written", RuntimeWarning)
        self.abort()

    def _open_stream(self) -> _native.ObjectWriter:
        if self._stream is None:
            raise ValueError("I/O operation on closed file")
        if self._failure:
            raise OSError(errno.EIO, f"{self.name} is not written, as a write to it has failed"
                          ) from self._failure
        return self._stream

    def _run(self, call: Callable[[], Result]) -> Result:
        return interruptibly(call, self._monitor.cancel, self._tick)
