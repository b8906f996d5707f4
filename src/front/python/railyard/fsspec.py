"""Containers for fsspec: railyard://CONTAINER:/PATH, as in railyard://s3://bucket/run42:/a/b.csv"""

import errno
import os
import re
import shutil
from collections.abc import Callable
from datetime import datetime, timezone
from typing import IO, Any

from fsspec import AbstractFileSystem, register_implementation

from railyard import _native
from railyard._calls import Result, encode, interruptibly
from railyard._files import connect, is_read_only, make_folders, open_binary

_TYPES = ("file", "directory", "link")


def _split(url: str) -> tuple[str, str]:
    """Without a separator, the whole is a container, and its root is meant."""
    container, *path = re.split(r":(?!//)(?:/|$)", url.removeprefix("railyard://"), maxsplit=1)
    return container.rstrip("/"), "".join(path).strip("/")


def _place(url: str) -> tuple[str, str]:
    """The same for every spelling of one file. Its path starts and ends with a slash."""
    container, path = _split(url)
    scheme, remote, rest = container.removeprefix("file://").partition("://")
    where = f"{scheme.lower()}://{re.sub('/+', '/', rest, count=1)}" if remote else (
        os.path.realpath(scheme))
    return where, os.path.normpath(f"/{path}").rstrip("/") + "/"


def _describe(name: str, status: "_native._Status") -> dict[str, Any]:
    kind, size, mode, modified_ns = status
    return {"name": name, "type": _TYPES[kind], "size": size, "mode": mode,
            "mtime": modified_ns / 1e9}


class RailyardFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The storage options are `version`, which is read-only, and Railyard's settings."""

    protocol = "railyard"

    def __init__(self, version: str | None = None, **settings: Any) -> None:
        super().__init__()
        self._version, self._settings = version, settings
        self._trees: dict[tuple[str, bool], _native.FileSystem] = {}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return ":/".join(_split(os.fspath(path))).rstrip("/")

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        status = self._call(path, _native.FileSystem.status, read_only=True)
        if status is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return _describe(self._strip_protocol(path), status)

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        entries = [self.info(path)]
        if entries[0]["type"] == "directory":
            entries = [_describe(f"{entries[0]['name']}/{os.fsdecode(name)}", status)
                       for name, status in self._call(path, _native.FileSystem.list, True)]
        return entries if detail else [entry["name"] for entry in entries]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], timezone.utc)

    def mkdir(self, path: str, create_parents: bool = True, **options: Any) -> None:
        if create_parents:
            self.makedirs(path)
        else:
            self._call(path, _native.FileSystem.make_folder)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if self.isfile(path) or (not exist_ok and self.exists(path)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        self._call(path, make_folders)

    def rmdir(self, path: str) -> None:
        self._call(path, _native.FileSystem.remove_folder)

    def rm_file(self, path: str) -> None:
        if self.isdir(path):
            self.rmdir(path)
        else:
            self._call(path, _native.FileSystem.remove_file)

    def copy(self, path1: Any, path2: Any, recursive: bool = False, **options: Any) -> None:
        # By default fsspec skips what is not found, be it the destination's bucket.
        super().copy(path1, path2, recursive, **{"on_error": "raise", **options})

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        elif _place(path1) == _place(path2):
            raise shutil.SameFileError(f"cannot copy {path1} onto itself")
        else:
            with self._open(path1, "rb") as source, self._open(path2, "wb") as destination:
                shutil.copyfileobj(source, destination, self.blocksize)

    def mv(self, path1: str, path2: str, *arguments: Any, **options: Any) -> None:
        container, target = _place(path2)
        if _place(path1)[0] == container and self.exists(path1) and not self.isdir(path2):
            self._call(path1, lambda tree, source: tree.rename(source, encode(target), True))
            return
        # The rest is a copy and a removal, which would take the copy with it.
        for where, moved in map(_place, self.expand_path(path1)):
            if where == container and target.startswith(moved):
                raise OSError(errno.EINVAL, f"cannot move {path1} into itself; name another folder")
        super().mv(path1, path2, *arguments, **options)

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None,
              autocommit: bool = True, **options: Any) -> IO[bytes]:
        if not autocommit and not is_read_only(mode):
            raise NotImplementedError("a container's files commit as they close, not together")
        container, inside = _split(path)
        if not inside:
            raise IsADirectoryError(
                errno.EISDIR, f"{path} names no file in a container; give CONTAINER:/PATH")
        file = open_binary(self._tree(container, is_read_only(mode)), encode(inside), mode)
        if is_read_only(mode):
            vars(file)["size"] = file.seek(0, os.SEEK_END)  # Ranges and blocks rely on it.
            file.seek(0)
        return file

    def _call(self, url: str, call: Callable[[_native.FileSystem, bytes], Result],
              read_only: bool = False) -> Result:
        container, path = _split(url)
        tree = self._tree(container, read_only)
        return interruptibly(lambda: call(tree, encode(path)))

    def _tree(self, container: str, read_only: bool) -> _native.FileSystem:
        """Only writing makes a container. After that, reads go the same way, and see it all."""
        where = container if "://" in container else os.path.abspath(container)
        key = (where, read_only and (where, False) not in self._trees)
        if key not in self._trees:
            self._trees[key] = connect(where, self._version, key[1], self._settings)
        return self._trees[key]


register_implementation("railyard", RailyardFileSystem, clobber=True)
