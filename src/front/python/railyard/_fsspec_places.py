"""The two kinds of place that a railyard:// URL names: a container's tree, and plain files."""

import errno
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

from railyard import _native, _objects
from railyard._calls import Setting, client_for, encode, interruptibly
from railyard._files import RawReader, buffered, is_read_only, make_folders, open_raw

ABSENT = (FileNotFoundError, NotADirectoryError)
CHUNK_BYTES = 4 * 1024 * 1024
# In a mount, it has the container and the path in it.
PLACE_ATTRIBUTE = "system.railyard.place"
Details = dict[str, Any]


class Url(NamedTuple):
    container: str | None  # None for a plain file, whose path is then its whole location.
    path: str

    @classmethod
    def parse(cls, url: Any) -> "Url":
        first, *rest = re.split(r":(?!//)(?:/|$)", os.fspath(url).removeprefix("railyard://"),
                                maxsplit=1)
        return cls(first.rstrip("/"), rest[0].strip("/")) if rest else cls(None, first.rstrip("/"))

    def __str__(self) -> str:
        return self.path if self.container is None else f"{self.container}:/{self.path}".rstrip("/")

    def is_local_link(self) -> bool:
        return self.container is None and os.path.islink(Plain.local_path(self.path) or "")

    def canonical(self) -> "Url":
        """The same for every spelling of one file."""
        if self.container is None:
            return Url(None, canonical(self.path))
        return Url(canonical(self.container), os.path.normpath(f"/{self.path}").strip("/"))

    def identity(self) -> "Url":
        """Like canonical(), but also the same through a bind mount, or a container's mount."""
        container, path = self.canonical()
        if container is not None:
            return Url(_by_inode(container), path)
        folder, name = os.path.split(path)
        if Plain.local_path(path):
            with suppress(OSError):
                place = os.fsdecode(os.getxattr(folder, PLACE_ATTRIBUTE)).split("\0")
                return Url(place[0], f"{place[1]}/{name}").identity()
        return Url(None, f"{_by_inode(folder)}/{name}")


def _by_inode(folder: str) -> str:
    with suppress(OSError):
        if Plain.local_path(folder):
            status = os.stat(folder)
            return f"{status.st_dev}:{status.st_ino}"
    return folder


def canonical(location: str) -> str:
    root, path = _objects.split_root(location or "/")
    scheme, separator, bucket = os.fsdecode(root).rpartition("://")
    return f"{scheme.lower()}{separator}{bucket}".rstrip("/") + "/" + os.fsdecode(path).strip("/")


def refusal(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class Tree:
    """A connection to a container."""

    def __init__(self, connection: _native.FileSystem) -> None:
        self.connection = connection

    @staticmethod
    def _details(status: "_native._Status") -> Details:
        kind, size, mode, modified_ns = status
        return {"type": ("file", "directory", "link")[kind], "size": size, "mode": mode,
                "mtime": modified_ns / 1e9}

    def status(self, path: str) -> Details | None:
        found = interruptibly(lambda: self.connection.status(encode(path)))
        return self._details(found) if found else None

    def entries(self, path: str) -> dict[str, Details] | None:
        """What is in a folder, by name. None if it is no folder."""
        try:
            found = interruptibly(lambda: self.connection.list(encode(path)))
        except NotADirectoryError:
            return None
        return {os.fsdecode(name): self._details(status) for name, status in found}

    def make_folder(self, path: str) -> None:
        interruptibly(lambda: self.connection.make_folder(encode(path)))

    def make_folders(self, path: str) -> None:
        interruptibly(lambda: make_folders(self.connection, encode(path)))

    def remove_file(self, path: str) -> None:
        interruptibly(lambda: self.connection.remove_file(encode(path)))

    def remove_folder(self, path: str) -> None:
        interruptibly(lambda: self.connection.remove_folder(encode(path)))

    def rename(self, path: str, new_path: str) -> None:
        def run() -> None:
            make_folders(self.connection, os.path.dirname(encode(new_path)))
            self.connection.rename(encode(path), encode(new_path), True)
        interruptibly(run)

    def open(self, path: str, mode: str, permissions: int | None = None) -> IO[bytes]:
        return buffered(open_raw(self.connection, encode(path), mode, permissions))

    def put(self, path: str, data: Any, mode: str) -> None:
        with self.open(path, mode) as file:
            file.write(data)

    def get(self, path: str, start: int, length: int | None) -> bytes:
        with open_raw(self.connection, encode(path), "rb") as raw:
            raw.seek(start)
            return raw.readall() if length is None else raw.read_exactly(length)

    def chunks(self, path: str) -> Iterator[Any]:
        with self.open(path, "rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    def catch_up(self) -> None:
        """Opening makes a connection catch up with the log. Its status could lag by a second."""
        with suppress(IsADirectoryError):
            interruptibly(lambda: self.connection.open(b"", os.O_RDONLY, None))


class Plain:
    """Files in folders, and objects in S3, where a folder exists only while it holds something."""

    def __init__(self, settings: Mapping[str, Setting]) -> None:
        self._settings: dict[str, Any] = dict(settings)

    @staticmethod
    def local_path(location: str) -> str | None:
        path = re.sub("^file://", "", location, flags=re.IGNORECASE) or "/"
        return path if _objects.split_root(path)[0] == b"/" else None

    @staticmethod
    def _details(found: _objects.FileInfo) -> Details:
        return {"type": "directory" if found.type == "folder" else found.type, "size": found.bytes,
                "mtime": found.modified.timestamp() if found.modified else None}

    def status(self, path: str) -> Details | None:
        found = _objects.find(path or "/", **self._settings)
        if found and (local := self.local_path(path)):
            return {**self._details(found), "mode": os.stat(local).st_mode & 0o7777}
        return self._details(found) if found else None

    def entries(self, path: str, recursive: bool = False) -> dict[str, Details] | None:
        if (local := self.local_path(path)) and not os.path.isdir(local):
            return None
        try:
            found = _objects.list_files(path + "/", recursive=recursive, **self._settings)
        except FileNotFoundError:
            return None
        return {each.path: self._details(each) for each in found}

    def make_folder(self, path: str) -> None:
        if local := self.local_path(path):
            _native.require_outside_versions(encode(local))
            os.mkdir(local)

    def make_folders(self, path: str) -> None:
        if (local := self.local_path(path)) and not os.path.isdir(local):
            _native.require_outside_versions(encode(local))
            os.makedirs(local, exist_ok=True)

    def remove_file(self, path: str) -> None:
        _objects.remove(path, **self._settings)

    def remove_tree(self, path: str) -> None:
        _objects.remove(path or "/", recursive=True, **self._settings)

    def remove_folder(self, path: str) -> None:
        if local := self.local_path(path):
            _native.require_outside_versions(encode(local))
            os.rmdir(local)
        elif self.entries(path):
            raise refusal(errno.ENOTEMPTY, path)

    def open(self, path: str, mode: str, permissions: int | None = None) -> IO[bytes]:
        if is_read_only(mode):
            return buffered(RawReader(interruptibly(
                lambda: _native.ObjectReader(client_for(self._settings), encode(path))), path))
        self._require_writable(path, mode)
        writer: Any = _objects.Writer(path, **self._settings)
        return writer  # type: ignore[no-any-return]

    def put(self, path: str, data: Any, mode: str) -> None:
        self._require_writable(path, mode)
        _objects.put(path, data, **self._settings)

    def get(self, path: str, start: int, length: int | None) -> bytes:
        if start == 0 and length is None:
            return _objects.get(path, **self._settings).tobytes()
        return _objects.get_range(path, start, length, **self._settings).tobytes()

    def chunks(self, path: str) -> Iterator[Any]:
        return _objects.fetch_all([path], self._settings, in_pieces=True)

    def _require_writable(self, path: str, mode: str) -> None:
        if mode not in ("wb", "xb"):
            raise io.UnsupportedOperation(
                f"cannot open {path} with the mode {mode!r}, as a plain file is only replaced "
                "whole; use a container, as CONTAINER:/PATH")
        if mode == "xb" and self.status(path):
            raise refusal(errno.EEXIST, path)
