"""Railyard for fsspec.

    railyard://CONTAINER:/PATH   a container's file, as in railyard://s3://bucket/run42:/a/b.csv
    railyard://LOCATION          a plain file or object, as in railyard://s3://bucket/a/b.csv
"""

import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from glob import has_magic
from itertools import groupby
from typing import IO, Any

from fsspec import AbstractFileSystem, register_implementation
from fsspec.asyn import get_loop
from fsspec.callbacks import NoOpCallback

from railyard._calls import CALLS_AT_ONCE, together
from railyard._files import is_read_only
from railyard._fsspec_copies import (Pairs, as_local, as_text, plan_copy, refuse_empty_name,
                                     refuse_moving_inwards, refuse_moving_links, refuse_overwriting,
                                     replace_local)
from railyard._fsspec_places import ABSENT, Details, Plain, Tree, Url, refusal
from railyard._fsspec_transactions import Change, Changes, Connections, Transaction
from railyard.aio import awaitable

# Options that any file system takes. Listings are never cached, and folders are always made.
_STANDARD_OPTIONS = ("auto_mkdir", "default_block_size", "default_cache_type", "default_fill_cache",
                     "listings_expiry_time", "loop", "max_paths", "use_listings_cache")
_S3FS_OPTIONS = {"key": "aws_access_key_id", "secret": "aws_secret_access_key",
                 "token": "aws_session_token", "endpoint_url": "endpoints", "anon": "anonymous",
                 "region_name": "aws_region"}
# Each holds a chunk.
_COPIES_AT_ONCE = 32


class _Unlisted(Exception):
    """Carries an OSError past fsspec's walk, which treats any OSError as an empty folder."""


class _ThreadId:
    def __get__(self, instance: object, owner: type) -> int:
        return threading.get_ident()


def _catching(call: Callable[[], Any]) -> Callable[[], Any]:
    def result_or_error() -> Any:
        try:
            return call()
        except Exception as error:
            return error
    return result_or_error


class RailyardFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The storage options are `version`, which is read-only, Railyard's settings and credentials,
    and fsspec's own. Most calls also have a coroutine, such as `_cat_file`."""

    protocol = "railyard"
    async_impl = True
    # fsspec shares an asynchronous file system among threads, and with it a transaction.
    _thread = _ThreadId()
    _extra_tokenize_attributes = ("_thread",)

    def __init__(self, version: str | None = None, *, asynchronous: bool = False,
                 batch_size: int | None = None, **options: Any) -> None:
        super().__init__()
        self.asynchronous = asynchronous
        self.batch_size = batch_size if batch_size and batch_size > 0 else CALLS_AT_ONCE
        options = {**(options.pop("client_kwargs", None) or {}), **options}
        self._connections = Connections(version, {
            _S3FS_OPTIONS.get(name, name): value for name, value in options.items()
            if name not in _STANDARD_OPTIONS})

    @property
    def loop(self) -> Any:
        return get_loop()

    @property
    def transaction(self) -> Transaction:
        own: Transaction = vars(self)["_transaction"] or Transaction(self, self._connections)
        self._transaction = own
        return own

    def start_transaction(self) -> Transaction:
        return self.transaction.__enter__()

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        return [str(Url.parse(each)) for each in path] if isinstance(path, list) else str(
            Url.parse(path))

    # Looking.

    def info(self, path: str, **options: Any) -> Details:
        place, inside = self._to_read(path, options)
        if (details := place.status(inside)) is None:
            raise refusal(errno.ENOENT, path)
        return {"name": self._strip_protocol(path), **details}

    # fsspec's own exists, isdir and isfile would report a file as absent during an outage.
    def exists(self, path: str, **options: Any) -> bool:
        return self._type_of(path, **options) is not None

    def isdir(self, path: str) -> bool:
        return self._type_of(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type_of(path) == "file"

    def sizes(self, paths: Iterable[str]) -> list[int]:
        return together((partial(self.size, path) for path in paths), self.batch_size)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"] or 0, timezone.utc)

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        try:
            place, inside = self._to_read(path, options)
            found = place.entries(inside)
            entries = [self.info(path)] if found is None else self._named(path, found)
        except OSError as error:
            if options.get("_walking") and not isinstance(error, ABSENT):
                raise _Unlisted(error) from None
            raise
        return entries if detail else [entry["name"] for entry in entries]

    def walk(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        try:
            yield from super().walk(*arguments, **{**options, "_walking": True})
        except _Unlisted as carrier:
            raise carrier.args[0] from None

    def find(self, path: str, maxdepth: int | None = None, withdirs: bool = False,
             detail: bool = False, **options: Any) -> Any:
        """S3 lists a whole tree in as few requests as one folder."""
        url = Url.parse(path)
        is_s3_tree = url.container is None and not Plain.local_path(url.path) and maxdepth is None
        self._connections.refuse_other_version(options)
        if not (found := is_s3_tree and self._connections.plain.entries(url.path, True)):
            return super().find(path, maxdepth, withdirs, detail, **options)
        folder = {"type": "directory", "size": 0, "mtime": None}
        folders = {"/".join(name.split("/")[:depth]): folder
                   for name in found for depth in range(name.count("/") + 1)}
        entries = {each["name"]: each for each in self._named(path, folders | found)
                   if withdirs or each["type"] != "directory"}
        return dict(sorted(entries.items())) if detail else sorted(entries)

    def glob(self, path: str, maxdepth: int | None = None, **options: Any) -> Any:
        path = os.fspath(path)
        if has_magic(path) and self.exists(path):
            name = self._strip_protocol(path)
            return {name: self.info(path)} if options.get("detail") else [name]
        # Before 2023, fsspec's glob took no depth.
        return super().glob(path, **options, **{} if maxdepth is None else {"maxdepth": maxdepth})

    def expand_path(self, path: Any, recursive: bool = False, maxdepth: int | None = None,
                    **options: Any) -> list[str]:
        return list(self.expand(path, recursive, maxdepth, must_exist=recursive))

    def expand(self, paths: Any, recursive: bool, maxdepth: int | None,
               must_exist: bool) -> dict[str, Details]:
        """Like fsspec's expand_path, with details. That one reads the names which it has found as
        globs again, and passes over a missing name."""
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")

        def expand_one(name: str) -> dict[str, Details]:
            found: dict[str, Details]
            depth = maxdepth
            if has_magic(name) and not self.exists(name):
                found, depth = self.glob(name, maxdepth, detail=True), maxdepth and maxdepth - 1
            else:
                found = {name: self.info(name) if must_exist else {}}
            for root, details in list(found.items()) if recursive and depth != 0 else ():
                if details["type"] == "directory":
                    found |= self.find(root, depth, withdirs=True, detail=True)
            return found

        names = self._strip_protocol([paths] if isinstance(paths := as_text(paths), str) else paths)
        each = [partial(expand_one, name) for name in names]
        asks = must_exist or any(map(has_magic, names))
        found = {name: details
                 for some in together(each, self.batch_size if asks else 1)
                 for name, details in some.items()}
        if names and not found:
            raise FileNotFoundError(errno.ENOENT, "nothing matches", paths)
        return dict(sorted(found.items()))

    # Reading and writing.

    def cat_file(self, path: str, start: int | None = None, end: int | None = None,
                 **options: Any) -> bytes:
        place, inside = self._to_read(path, options)
        if min(start or 0, end or 0) < 0:
            with place.open(inside, "rb") as file:
                first, last, _ = slice(start, end).indices(file.seek(0, os.SEEK_END))
                file.seek(first)
                return file.read(max(last - first, 0))
        return place.get(inside, start or 0, None if end is None else max(end - (start or 0), 0))

    def cat_ranges(self, paths: list[str], starts: Any, ends: Any, max_gap: int | None = None,
                   on_error: str = "return", **options: Any) -> list[Any]:
        starts, ends = (each if isinstance(each, Iterable) else [each] * len(paths)
                        for each in (starts, ends))
        calls: list[Callable[[], Any]] = [
            partial(self.cat_file, *each, **options)
            for each in zip(paths, starts, ends, strict=True)]
        return together(calls if on_error == "raise" else list(map(_catching, calls)),
                        options.get("batch_size") or self.batch_size)

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise",
            **options: Any) -> Any:
        found = self.expand(path, recursive, None, must_exist=recursive)
        if isinstance(as_text(path), str) and list(found) == [self._strip_protocol(path)]:
            return self.cat_file(path, **options)
        paths = [name for name, details in found.items() if details.get("type") != "directory"]
        contents = self.cat_ranges(paths, options.pop("start", None), options.pop("end", None),
                                   on_error=on_error, **options)
        return {name: content for name, content in zip(paths, contents)
                if on_error != "omit" or not isinstance(content, Exception)}

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **options: Any) -> None:
        file_mode = "xb" if mode == "create" else "wb"
        if self._intrans:
            with self._open(path, file_mode, autocommit=False, **options) as file:
                file.write(value)
        else:
            place, inside = self._to_change(path, options, "write")
            place.put(inside, value, file_mode)

    def pipe(self, path: Any, value: Any = None, **options: Any) -> None:
        files = path if isinstance(path, dict) else {path: value}
        together((partial(self.pipe_file, *each, **options) for each in files.items()),
                 options.get("batch_size") or self.batch_size)

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None,
              autocommit: bool = True, permissions: int | None = None, **options: Any) -> IO[bytes]:
        if is_read_only(mode):
            place, inside = self._to_read(path, options)
            return place.open(inside, mode)
        self._connections.refuse_other_version(options)
        return self._connections.open_to_write(path, mode, permissions, self._pending(), autocommit)

    # Copying. fsspec says which file goes where.

    def copy(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None,
             **options: Any) -> None:
        self._copy_all(plan_copy(self, path1, path2, recursive, maxdepth), **options)

    def get(self, rpath: Any, lpath: Any, recursive: bool = False, callback: Any = None,
            maxdepth: int | None = None, **options: Any) -> None:
        self.copy(rpath, as_local(lpath), recursive, maxdepth, callback=callback, _downloads=True,
                  **options)

    def put(self, lpath: Any, rpath: Any, recursive: bool = False, callback: Any = None,
            maxdepth: int | None = None, **options: Any) -> None:
        self.copy(as_local(lpath), rpath, recursive, maxdepth, callback=callback, **options)

    def get_file(self, rpath: str, lpath: Any = None, callback: Any = None, outfile: Any = None,
                 **options: Any) -> None:
        if outfile is None and isinstance(lpath, (str, os.PathLike)):
            return self.cp_file(rpath, as_local(lpath), callback, _downloads=True, **options)
        for chunk in self._chunks_of(self.info(rpath, **options), callback):
            (lpath if outfile is None else outfile).write(chunk)

    def put_file(self, lpath: Any, rpath: str, callback: Any = None, **options: Any) -> None:
        self.cp_file(as_local(lpath), rpath, callback=callback, **options)

    def cp_file(self, path1: str, path2: str, callback: Any = None, mode: str = "overwrite",
                _downloads: bool = False, **options: Any) -> None:
        """A download is a read, and so no part of a transaction."""
        source, target = self.info(path1, **options), Url.parse(path2)
        if source["type"] == "directory":
            return self.makedirs(path2, exist_ok=True)
        refuse_overwriting([(path1, path2)])
        # The copy of a file that its group or others cannot read is private too.
        permissions = None if source.get("mode", 0o644) & 0o044 == 0o044 else 0o600
        chunks = self._chunks_of(source, callback)
        local = Plain.local_path(target.path) if target.container is None else None
        is_refused = mode == "create" and local and os.path.lexists(local)
        if local and not is_refused and (_downloads or not self._intrans):
            return replace_local(local, permissions, chunks)
        with self._open(path2, "xb" if mode == "create" else "wb", permissions=permissions) as file:
            for chunk in chunks:
                file.write(chunk)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None,
           **options: Any) -> None:
        self._connections.refuse_other_version(options)
        path1, path2 = as_text(path1), as_text(path2)
        if isinstance(path1, str) and isinstance(path2, str) and maxdepth is None:
            source, target = Url.parse(path1).canonical(), Url.parse(path2).canonical()
            if source == target and self.exists(path1):
                return
            if (source.container and source.container == target.container and self.exists(path1)
                    and not path2.endswith("/") and not self.isdir(path2)):
                tree, _ = self._to_change(path1, options, "remove")
                assert isinstance(tree, Tree)
                return tree.rename(source.path, target.path)
        if isinstance(path1, str) and not recursive and self.isdir(path1):
            raise IsADirectoryError(errno.EISDIR, f"{path1} is a folder; give recursive=True")
        pairs = plan_copy(self, path1, path2, recursive, maxdepth)
        refuse_moving_inwards(pairs)
        refuse_moving_links(pairs)
        if self._intrans:  # A move whose removals would be refused must not be copied.
            for source_name, _ in pairs:
                self._to_change(source_name, options, "remove")
        self._copy_all(pairs, **options)
        self._remove_all(source for source, _ in pairs)

    # Folders and removal.

    def mkdir(self, path: str, create_parents: bool = True, **options: Any) -> None:
        if create_parents:
            return self.makedirs(path)
        place, inside = self._to_change(path, options, "mkdir")
        place.make_folder(inside)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        kind = self._type_of(path)
        if kind and (kind != "directory" or not exist_ok):
            raise refusal(errno.EEXIST, path)
        if not kind:
            place, inside = self._to_change(path, {}, "mkdir")
            place.make_folders(inside)

    def rmdir(self, path: str) -> None:
        place, inside = self._to_change(path, {}, "remove")
        place.remove_folder(inside)

    def rm_file(self, path: str) -> None:
        url = Url.parse(path)
        if url.is_local_link() or self.info(path)["type"] != "directory":
            place, inside = self._to_change(path, {}, "remove")
            place.remove_file(inside)
        elif url.path:  # A container's root stays.
            self.rmdir(path)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None,
           **options: Any) -> None:
        refuse_empty_name(path)
        if not recursive or maxdepth is not None:
            return self._remove_all(self.expand_path(path, recursive, maxdepth))
        found = self.expand_path(path)
        roots = {Url.parse(name) for name in found}
        tops = [name for name in found if not any(
            Url.parse(name[:end]) in roots for end in range(1, len(name)) if name[end] == "/")]
        plain = [name for name in tops if Url.parse(name).container is None]
        in_containers = self.expand_path([name for name in tops if name not in plain], True)
        for name in plain[:1]:
            self._to_change(name, options, "remove")
        together((partial(self._connections.plain.remove_tree, name) for name in plain),
                 self.batch_size)
        self._remove_all(in_containers)

    # The rest is private.

    def _named(self, folder: str, entries: dict[str, Details]) -> list[Details]:
        prefix = self._strip_protocol(folder)
        return [{"name": f"{prefix}/{name}" if name else prefix, **details}
                for name, details in entries.items()]

    def _type_of(self, path: str, **options: Any) -> str | None:
        try:
            return str(self.info(path, **options)["type"])
        except ABSENT:
            return None

    def _chunks_of(self, source: Details, callback: Any) -> Iterator[Any]:
        callback = callback or NoOpCallback()
        callback.set_size(source["size"])
        place, inside = self._to_read(source["name"], {})
        for chunk in place.chunks(inside):
            yield chunk
            callback.relative_update(len(chunk))

    def _copy_all(self, pairs: Pairs, callback: Any = None, on_error: str | None = None,
                  batch_size: int | None = None, **options: Any) -> None:
        callback, counting = callback or NoOpCallback(), threading.Lock()
        callback.set_size(len(pairs))

        def copy_one(source: str, target: str) -> None:
            with suppress(*[FileNotFoundError] * (on_error == "ignore")):
                with callback.branched(source, target) as own:
                    self.cp_file(source, target, callback=own, **options)
            with counting:
                callback.relative_update(1)

        together((partial(copy_one, *pair) for pair in pairs),
                 batch_size or min(self.batch_size, _COPIES_AT_ONCE))

    def _remove_all(self, paths: Iterable[str]) -> None:
        """Level by level, from the deepest, so that each folder goes after what it holds."""
        def depth(path: str) -> int:
            return -path.count("/")

        def remove(path: str) -> None:
            # In S3 a folder has gone with its last file.
            with suppress(*[FileNotFoundError] * (path in parents)):
                self.rm_file(path)

        names = set(paths)
        parents = {name.rpartition("/")[0] for name in names}
        for _, level in groupby(sorted(names, key=depth), depth):
            together((partial(remove, path) for path in level), self.batch_size)

    def _pending(self) -> Changes | None:
        return self.transaction.changes if self._intrans else None

    def _to_read(self, path: str, options: dict[str, Any]) -> tuple[Tree | Plain, str]:
        self._connections.refuse_other_version(options)
        return self._connections.to_read(path, self._pending())

    def _to_change(self, path: str, options: dict[str, Any],
                   change: Change) -> tuple[Tree | Plain, str]:
        self._connections.refuse_other_version(options)
        return self._connections.to_change(path, change, self._pending())


for _name in ("cat", "cat_file", "cat_ranges", "copy", "cp_file", "du", "exists", "expand_path",
              "find", "get", "get_file", "glob", "info", "isdir", "isfile", "ls", "makedirs",
              "mkdir", "modified", "mv", "pipe", "pipe_file", "put", "put_file", "rm", "rm_file",
              "rmdir", "size", "sizes", "touch"):
    setattr(RailyardFileSystem, f"_{_name}", awaitable(getattr(RailyardFileSystem, _name)))

register_implementation("railyard", RailyardFileSystem, clobber=True)
