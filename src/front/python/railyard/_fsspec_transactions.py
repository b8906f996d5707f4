"""Which connection a call goes through: the one that all share, or a transaction's own."""

import errno
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, Any, Literal

from fsspec.transaction import Transaction as BaseTransaction

from railyard._call_stack import failed_exits
from railyard._calls import Setting, client_for, interruptibly
from railyard._files import connect
from railyard._fsspec_places import Plain, Tree, Url, canonical
from railyard._objects import Writer

Change = Literal["write", "mkdir", "remove"]


class Changes:
    """One commit can hold any changes to one container, or one plain file."""

    def __init__(self) -> None:
        self.container: str | None = None
        self.tree: Tree | None = None
        self._files: list[Any] = []
        self._finish_plain: Callable[[], None] | None = None
        self._closed_plain: Writer | None = None
        self._is_discarded = False

    def claim(self, container: str | None, name: str) -> None:
        self._require_not_discarded()
        if self._finish_plain or self.container not in (None, container):
            raise OSError(errno.EXDEV, f"cannot change {name} in this transaction, which can hold "
                                       "the changes to one container, or one plain file")
        self.container = container

    def add(self, file: IO[bytes]) -> None:
        self._files = [each for each in self._files if not each.closed]
        self._files.append(file)
        if not isinstance(file, Writer):
            return
        writer: Writer = file
        exits, close = failed_exits(), writer.close

        def refuse_write(data: object) -> int:
            raise ValueError("I/O operation on closed file")

        def close_later() -> None:
            vars(writer)["write"], self._closed_plain = refuse_write, writer
            if failed_exits() > exits:
                writer.abort()

        vars(writer)["close"], self._finish_plain = close_later, close

    def commit(self) -> None:
        try:
            self._require_not_discarded()
            # Closing it here would miss what a text or a gzip layer above it still holds.
            if still_open := [each.name for each in self._files
                              if not each.closed and each is not self._closed_plain]:
                raise OSError(errno.EBUSY, f"nothing is committed, as {still_open[0]} is still "
                                           "open; close it first")
            if self._finish_plain:
                self._finish_plain()
            if self.tree:
                interruptibly(self.tree.connection.commit)
        finally:
            self.discard()

    def discard(self) -> None:
        for file in self._files:
            raw = getattr(file, "raw", file)
            with suppress(OSError):
                getattr(raw, "abort", raw.close)()
        self._files, self.tree, self._finish_plain, self._is_discarded = [], None, None, True

    def _require_not_discarded(self) -> None:
        if self._is_discarded:
            raise OSError(errno.ECANCELED, "the transaction has ended, or one of its files has "
                                           "been discarded, so nothing more is committed")


class Connections:
    def __init__(self, version: str | None, settings: Mapping[str, Setting]) -> None:
        client_for(settings)  # It checks them.
        self._version, self._settings = version, settings
        self.plain = Plain(settings)
        self._shared: dict[tuple[str, bool], Tree] = {}
        self._locks: dict[int, Any] = {}

    def refuse_other_version(self, options: Mapping[str, Any]) -> None:
        if options.get("version", self._version) != self._version:
            raise ValueError("a call cannot choose the version; give it to fsspec.filesystem()")

    def to_read(self, url: str, changes: Changes | None) -> tuple[Tree | Plain, str]:
        container, path = Url.parse(url)
        if container is None:
            return self.plain, path
        where = canonical(container)
        if changes and changes.tree and changes.container == where:
            return changes.tree, path
        return self._shared.get((where, False)) or self._shared_tree(where, True), path

    def to_change(self, url: str, change: Change,
                  changes: Changes | None) -> tuple[Tree | Plain, str]:
        container, path = Url.parse(url)
        if container is None:
            if self._version and change != "mkdir":
                raise OSError(errno.EROFS, f"cannot change {url} through a version's file system")
            if changes and change == "remove":
                raise OSError(errno.EXDEV, f"cannot remove the plain {url} in a transaction")
            if changes and change == "write":
                changes.claim(None, url)
            return self.plain, path
        where = canonical(container)
        if not changes:
            return self._shared_tree(where, False), path
        with self._lock():
            changes.claim(where, url)
            changes.tree = changes.tree or Tree(
                connect(where, self._version, False, self._settings, on_request=True))
            return changes.tree, path

    def open_to_write(self, url: str, mode: str, permissions: int | None,
                      transaction: Changes | None, autocommit: bool) -> IO[bytes]:
        changes = transaction or (None if autocommit else Changes())
        with self._lock() if changes else suppress():
            place, path = self.to_change(url, "write", changes)
            file = place.open(path, mode, permissions)
            if changes:
                changes.add(file)
                commit = partial(self._commit_file, file, None if transaction else changes)
                vars(file).update(commit=commit, discard=changes.discard)
        return file

    def _commit_file(self, file: IO[bytes], own_changes: Changes | None) -> None:
        file.close()
        if own_changes:
            self.commit(own_changes)

    def commit(self, changes: Changes) -> None:
        changes.commit()
        for (container, _), tree in list(self._shared.items()):
            if container == changes.container:
                tree.catch_up()

    def _lock(self) -> Any:
        """A forked child has its own, as its parent's may be held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _shared_tree(self, container: str, read_only: bool) -> Tree:
        """Only a writable connection creates its container. Once there is one, reads use it too, so
        that they see its changes. Its threads share their commits."""
        if (container, read_only) not in self._shared:
            with self._lock():
                if (container, read_only) not in self._shared:
                    self._shared[container, read_only] = Tree(
                        connect(container, self._version, read_only, self._settings))
        return self._shared[container, read_only]


class Transaction(BaseTransaction):  # type: ignore[misc]
    def __init__(self, fs: Any, connections: Connections) -> None:
        super().__init__(fs)
        self.changes, self._connections = Changes(), connections
        self._depth, self._has_failed = 0, False

    def __enter__(self) -> "Transaction":
        self._depth += 1
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        """An inner block is part of the outer one, which then fails with it."""
        self._depth -= 1
        self._has_failed = self._has_failed or kind is not None
        if self._depth > 0:
            return
        self.complete(commit=not self._has_failed)
        if self._has_failed and kind is None:
            raise OSError(errno.ECANCELED, "nothing is committed, as an inner transaction failed")

    def complete(self, commit: bool = True) -> None:
        self.files.clear()
        self.fs._intrans, self.fs._transaction = False, None
        self._connections.commit(self.changes) if commit else self.changes.discard()
