"""Containers for fsspec: railyard://CONTAINER:/PATH, as in railyard://s3://bucket/run42:/a/b.csv"""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import PurePosixPath
from typing import IO, Any

from fsspec import AbstractFileSystem, register_implementation
from fsspec.implementations.local import LocalFileSystem

from railyard import _native
from railyard._calls import Result, encode, interruptibly
from railyard._files import connect, is_read_only, is_written_whole, make_folders, open_binary
from railyard._pairing import Pairs, is_pattern, listed, pair_up, tree_at

_TYPES = ("file", "directory", "link")
_ABSENT = (FileNotFoundError, NotADirectoryError)


class _Unlisted(Exception):
    """Carries an OSError past fsspec's walk, which treats any OSError as an empty folder."""


def _split(url: str) -> tuple[str, str]:
    """Splits a URL into container and path. With no ":/" separator, the path is the root."""
    container, *path = re.split(r":(?!//)(?:/|$)", url.removeprefix("railyard://"), maxsplit=1)
    return container.rstrip("/"), "".join(path).strip("/")


def _place(url: str) -> tuple[str, PurePosixPath]:
    """The canonical container and path, which are the same for every spelling of one file."""
    container, path = _split(url)
    scheme, remote, rest = container.removeprefix("file://").partition("://")
    where = f"{scheme.lower()}://{re.sub('/+', '/', rest, count=1)}" if remote else (
        os.path.realpath(scheme))
    return where, PurePosixPath(os.path.normpath(f"/{path}"))


def _refuse_overwriting(pairs: Pairs) -> None:
    sources = {_place(source) for source, _ in pairs}
    for source, target in pairs:
        if _place(target) in sources:
            raise shutil.SameFileError(f"cannot copy {source} onto {target}, which is a source too")


def _refuse_moving_inwards(pairs: Pairs) -> None:
    sources = {_place(source): source for source, _ in pairs}
    for container, path in (_place(target) for _, target in pairs):
        for folder in path.parents:
            if source := sources.get((container, folder)):
                raise OSError(errno.EINVAL,
                              f"cannot move {source} into itself; name another folder")


def _each(pairs: Pairs, copy: Callable[..., None], callback: Any = None, **options: Any) -> None:
    if callback:
        callback.set_size(len(pairs))
    for pair in callback.wrap(pairs) if callback else pairs:
        copy(*pair, **options)


def _absolute(container: str) -> str:
    return container if "://" in container else os.path.abspath(container)


def _permissions_of_copy(source_mode: int) -> int | None:
    """0o600 unless the source's group and others can read it; else None, for the default mode."""
    return None if source_mode & 0o044 == 0o044 else 0o600


def _replace_local(path: str, permissions: int | None, write: Callable[[str], None]) -> None:
    """Writes under a temporary name, so that a failure leaves the old file."""
    temporary = os.path.join(os.path.dirname(path), f".railyard-{secrets.token_hex(8)}")
    with suppress(FileNotFoundError):
        permissions = os.stat(path).st_mode & (0o777 if permissions is None else 0o700)
    os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL,
                     0o666 if permissions is None else 0o600))
    try:
        write(temporary)
        if permissions is not None:
            os.chmod(temporary, permissions)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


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
        self._idle_writers: dict[str, list[_native.FileSystem]] = {}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return ":/".join(_split(os.fspath(path))).rstrip("/")

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        self._refuse_other_version(options)
        status = self._call(path, _native.FileSystem.status, read_only=True)
        if status is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return _describe(self._strip_protocol(path), status)

    # fsspec's own exists, isdir and isfile would report a file as absent during an outage.
    def exists(self, path: str, **options: Any) -> bool:
        return self._type_of(path, **options) is not None

    def isdir(self, path: str) -> bool:
        return self._type_of(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type_of(path) == "file"

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        try:
            entries = [self.info(path, **options)]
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
        if not self.isdir(path):
            self._call(path, _native.FileSystem.remove_file)
        elif _split(path)[1]:  # The root stays.
            self.rmdir(path)

    def expand_path(self, path: Any, recursive: bool = False, maxdepth: int | None = None,
                    **options: Any) -> list[str]:
        roots = [root for name in self._strip_protocol(listed(path))
                 for root in (self.glob(name) if is_pattern(self, name) else [name])]
        if not roots:
            raise FileNotFoundError(errno.ENOENT, "nothing matches", path)
        return sorted({name for root in roots
                       for name in tree_at(self, root, maxdepth if recursive else 0)})

    def get(self, rpath: Any, lpath: Any, recursive: bool = False, callback: Any = None,
            maxdepth: int | None = None, **options: Any) -> None:
        pairs = pair_up(self, rpath, LocalFileSystem(), lpath, recursive, maxdepth)
        _each(pairs, self.get_file, callback, **options)

    def get_file(self, rpath: str, lpath: Any, *arguments: Any, **options: Any) -> None:
        info, inherited = self.info(rpath, **options), super().get_file

        def write(target: Any) -> None:
            inherited(rpath, target, *arguments, **options)

        is_file = info["type"] != "directory"
        if not isinstance(lpath, (str, os.PathLike)) or (
                is_file and os.path.exists(lpath) and not os.path.isfile(lpath)):
            return write(lpath)
        path = os.path.realpath(lpath)
        folder = os.path.dirname(path) if is_file else path
        _native.require_outside_versions(encode(folder))
        os.makedirs(folder, exist_ok=True)
        if is_file:
            _replace_local(path, _permissions_of_copy(info["mode"]), write)

    def put(self, lpath: Any, rpath: Any, recursive: bool = False, callback: Any = None,
            maxdepth: int | None = None, **options: Any) -> None:
        pairs = pair_up(LocalFileSystem(), lpath, self, rpath, recursive, maxdepth)
        _each(pairs, self.put_file, callback, **options)

    def put_file(self, lpath: Any, rpath: str, *arguments: Any, **options: Any) -> None:
        permissions = _permissions_of_copy(os.stat(lpath).st_mode)
        super().put_file(lpath, rpath, *arguments, _permissions=permissions, **options)

    def copy(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None,
             **options: Any) -> None:
        pairs = pair_up(self, path1, self, path2, recursive, maxdepth)
        _refuse_overwriting(pairs)
        _each(pairs, self.cp_file, **options)

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        info = self.info(path1, **options)
        if info["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
        else:
            _refuse_overwriting([(path1, path2)])
            with self._open(path1, "rb") as source, self._open(
                    path2, "wb", _permissions=_permissions_of_copy(info["mode"])) as destination:
                shutil.copyfileobj(source, destination, self.blocksize)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None,
           **options: Any) -> None:
        self._refuse_other_version(options)
        if maxdepth is None and self._is_renaming(path1, path2):
            target = encode(_place(os.fspath(path2))[1])
            self._call(os.fspath(path1), lambda tree, source: tree.rename(source, target, True))
            return
        pairs = pair_up(self, path1, self, path2, recursive, maxdepth)
        _refuse_moving_inwards(pairs)
        _refuse_overwriting(pairs)
        _each(pairs, self.cp_file, **options)
        # Remove only what was copied, and each folder after its files.
        for source in sorted({source for source, _ in pairs}, reverse=True):
            self.rm_file(source)

    def _is_renaming(self, source: Any, target: Any) -> bool:
        if not all(isinstance(name, (str, os.PathLike)) for name in (source, target)):
            return False
        source, target = os.fspath(source), os.fspath(target)
        return (_place(source)[0] == _place(target)[0] and self.exists(source)
                and not target.endswith("/") and not self.isdir(target))

    def _type_of(self, path: str, **options: Any) -> str | None:
        try:
            return str(self.info(path, **options)["type"])
        except _ABSENT:
            return None

    def _refuse_other_version(self, options: dict[str, Any]) -> None:
        if options.get("version", self._version) != self._version:
            raise ValueError("a call cannot choose the version; give it to fsspec.filesystem()")

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None,
              autocommit: bool = True, **options: Any) -> IO[bytes]:
        self._refuse_other_version(options)
        if not autocommit and not is_read_only(mode):
            raise NotImplementedError("a container's files commit as they close, not together")
        container, inside = _split(path)
        if not inside:
            raise IsADirectoryError(
                errno.EISDIR, f"{path} names no file in a container; give CONTAINER:/PATH")
        if is_written_whole(mode):
            return self._open_whole(_absolute(container), encode(inside), mode,
                                    options.get("_permissions"))
        file = open_binary(self._tree(container, is_read_only(mode)), encode(inside), mode)
        if is_read_only(mode):
            vars(file)["size"] = file.seek(0, os.SEEK_END)  # Ranges and blocks rely on it.
            file.seek(0)
        return file

    def _open_whole(self, container: str, path: bytes, mode: str,
                    permissions: int | None) -> IO[bytes]:
        """Opens a file that is committed whole. It has its own connection, reused after commit."""
        idle = self._idle_writers.setdefault(container, [])
        try:
            writer = idle.pop()
        except IndexError:
            writer = connect(container, self._version, False, self._settings, on_request=True)

        def commit() -> None:
            writer.commit()
            idle.append(writer)
            # Opening makes the shared connection catch up; its status could lag by a second.
            if tree := self._trees.get((container, False)) or self._trees.get((container, True)):
                with suppress(*_ABSENT):
                    tree.open(path, os.O_RDONLY, None).close()
        return open_binary(writer, path, mode, permissions, commit)

    def _call(self, url: str, call: Callable[[_native.FileSystem, bytes], Result],
              read_only: bool = False) -> Result:
        container, path = _split(os.fspath(url))
        tree = self._tree(container, read_only)
        return interruptibly(lambda: call(tree, encode(path)))

    def _tree(self, container: str, read_only: bool) -> _native.FileSystem:
        """The shared connection to a container. Only a writable one creates the container. Once
        there is a writable one, reads use it too, so that they see its changes."""
        where = _absolute(container)
        key = (where, read_only and (where, False) not in self._trees)
        if key not in self._trees:
            self._trees[key] = connect(where, self._version, key[1], self._settings)
        return self._trees[key]


register_implementation("railyard", RailyardFileSystem, clobber=True)
