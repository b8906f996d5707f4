"""Containers for fsspec: railyard://CONTAINER:/PATH, as in railyard://s3://bucket/run42:/a/b.csv"""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import PurePosixPath
from typing import IO, Any

from fsspec import AbstractFileSystem, register_implementation

from railyard import _native
from railyard._calls import Result, encode, interruptibly
from railyard._files import connect, is_read_only, make_folders, open_binary

_TYPES = ("file", "directory", "link")
_ABSENT = (FileNotFoundError, NotADirectoryError)

Pairs = list[tuple[Any, Any]]


class _Unlisted(Exception):
    """Carries an OSError past fsspec's walk, which takes any for an empty folder."""


def _split(url: str) -> tuple[str, str]:
    """Without a separator, the whole is a container, and its root is meant."""
    container, *path = re.split(r":(?!//)(?:/|$)", url.removeprefix("railyard://"), maxsplit=1)
    return container.rstrip("/"), "".join(path).strip("/")


def _place(url: str) -> tuple[str, PurePosixPath]:
    """The same for every spelling of one file."""
    container, path = _split(url)
    scheme, remote, rest = container.removeprefix("file://").partition("://")
    where = f"{scheme.lower()}://{re.sub('/+', '/', rest, count=1)}" if remote else (
        os.path.realpath(scheme))
    return where, PurePosixPath(os.path.normpath(f"/{path}"))


def _paired(sources: Any, targets: Any) -> Pairs:
    """Given two lists, fsspec 2022 sorts only the first."""
    if isinstance(sources, list) and isinstance(targets, list):
        return list(zip(sources, targets, strict=True))
    return [(sources, targets)]


def _refuse_overwriting(pairs: Pairs) -> None:
    sources = {_place(source) for source, _ in pairs}
    filled: dict[tuple[str, PurePosixPath], str] = {}
    for source, target in pairs:
        if _place(target) in sources:
            raise shutil.SameFileError(f"cannot copy {source} onto {target}, which is a source too")
        if (first := filled.setdefault(_place(target), source)) != source:
            raise FileExistsError(errno.EEXIST, f"{first} and {source} would both become {target}")


def _refuse_moving_inwards(pairs: Pairs) -> None:
    sources = {_place(source): source for source, _ in pairs}
    for container, path in (_place(target) for _, target in pairs):
        for folder in path.parents:
            if source := sources.get((container, folder)):
                raise OSError(errno.EINVAL,
                              f"cannot move {source} into itself; name another folder")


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

    # fsspec's own three take an outage for absence.
    def exists(self, path: str, **options: Any) -> bool:
        return self._type_of(path) is not None

    def isdir(self, path: str) -> bool:
        return self._type_of(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type_of(path) == "file"

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        try:
            entries = [self.info(path)]
            if entries[0]["type"] == "directory":
                entries = [_describe(f"{entries[0]['name']}/{os.fsdecode(name)}", status)
                           for name, status in self._call(path, _native.FileSystem.list, True)]
        except OSError as error:
            if options.get("_walking") and not isinstance(error, _ABSENT):
                raise _Unlisted(error) from None
            raise
        return entries if detail else [entry["name"] for entry in entries]

    def walk(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        try:
            yield from super().walk(*arguments, **{**options, "_walking": True})
        except _Unlisted as carrier:
            raise carrier.args[0] from None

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

    def get(self, rpath: Any, lpath: Any, *arguments: Any, **options: Any) -> None:
        for pair in _paired(rpath, lpath):
            super().get(*pair, *arguments, **options)

    def put(self, lpath: Any, rpath: Any, *arguments: Any, **options: Any) -> None:
        for pair in _paired(lpath, rpath):
            super().put(*pair, *arguments, **options)

    def copy(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None,
             on_error: str | None = None, **options: Any) -> None:
        pairs = self._plan(path1, path2, recursive, maxdepth)
        _refuse_overwriting(pairs)
        for pair in pairs:
            try:
                self.cp_file(*pair)
            except FileNotFoundError:
                # fsspec skips these unasked, though the cause may be the destination's bucket.
                if on_error != "ignore":
                    raise

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        if "_planned" in options:
            options["_planned"].append((path1, path2))
        elif self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            _refuse_overwriting([(path1, path2)])
            with self._open(path1, "rb") as source, self._open(path2, "wb") as destination:
                shutil.copyfileobj(source, destination, self.blocksize)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None,
           **options: Any) -> None:
        if self._is_renaming(path1, path2):
            target = encode(_place(path2)[1])
            self._call(path1, lambda tree, source: tree.rename(source, target, True))
            return
        pairs = self._plan(path1, path2, recursive, maxdepth)
        _refuse_moving_inwards(pairs)
        _refuse_overwriting(pairs)
        for pair in pairs:
            self.cp_file(*pair)
        # Only what was copied, and a folder after its files.
        for source in sorted({source for source, _ in pairs}, reverse=True):
            self.rm_file(source)

    def _is_renaming(self, source: Any, target: Any) -> bool:
        if isinstance(source, list) or isinstance(target, list):
            return False
        source, target = os.fspath(source), os.fspath(target)
        if _place(source)[0] != _place(target)[0] or not self.exists(source):
            return False
        return not self.isdir(target) and (self.isdir(source) or not target.endswith("/"))

    def _plan(self, sources: Any, targets: Any, recursive: bool, maxdepth: int | None) -> Pairs:
        """What fsspec would copy where. Its rules for that differ from version to version."""
        planned: Pairs = []
        for pair in _paired(sources, targets):
            super().copy(*pair, recursive=recursive, maxdepth=maxdepth, _planned=planned)
        return planned

    def _type_of(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except _ABSENT:
            return None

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
