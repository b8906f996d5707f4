"""Saving, restoring and copying. After a failure or Ctrl-C, the same call resumes."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial

from railyard import _native
from railyard._calls import (Name, Result, Setting, choice_of, encode, encode_all, interruptibly,
                             settings_of)


@dataclass(frozen=True)
class Totals:
    files: int
    bytes: int
    moved_bytes: int
    skipped_bytes: int
    rails: dict[str, int]  # The bytes that each rail has carried.
    endpoints: dict[str, int]


@dataclass(frozen=True)
class Summary(Totals):
    version: str | None
    seconds: float


@dataclass(frozen=True)
class Version:
    name: str
    kind: str
    sequence: int
    files: int
    bytes: int
    committed: datetime


def _client(settings: dict[str, Setting]) -> _native.Client:
    return _native.Client(settings_of(settings))


def _run(call: Callable[[_native.Monitor], Result]) -> Result:
    monitor = _native.Monitor()
    return interruptibly(partial(call, monitor), monitor.cancel)


def _transfer(call: "Callable[[_native.Monitor], _native._Summary]") -> Summary:
    version, seconds, totals = _run(call)
    return Summary(*totals, os.fsdecode(version) or None, seconds)


def save(folder: Name, container: Name, name: str | None = None, *, replace: bool = False,
         oclass: str | None = None, pack: bool = False, allow_empty: bool = False,
         follow_links: bool = False, keep_links: bool = False, collective: bool = False,
         node_local: bool = False, **settings: Setting) -> Summary:
    """Commits a folder as a version, making the container if need be."""
    return _transfer(partial(_client(settings).save, encode(folder), encode(container),
                             encode(name), replace, encode(oclass), pack, allow_empty,
                             choice_of(follow_links=follow_links, keep_links=keep_links),
                             collective, node_local))


def restore(container: Name, folder: Name, name: str | None = None, *,
            include: Name | Iterable[Name] = (), if_exists: bool = False, delete: bool = False,
            merge: bool = False, in_place: bool = False, collective: bool = False,
            node_local: bool = False, **settings: Setting) -> Summary:
    """Writes a version, the newest by default, into a folder. `include` takes globs."""
    return _transfer(partial(_client(settings).restore, encode(container), encode(folder),
                             encode(name), encode_all(include), if_exists,
                             choice_of(delete=delete, merge=merge), in_place, collective,
                             node_local))


def copy(source: Name | Iterable[Name], destination: Name, *, recursive: bool = False,
         collective: bool = False, **settings: Setting) -> Summary:
    """Copies plain files and objects, as `railyard cp` does."""
    return _transfer(partial(_client(settings).copy, encode_all(source), encode(destination),
                             recursive, collective))


def versions(container: Name, **settings: Setting) -> list[Version]:
    """Lists a container's versions, oldest first."""
    return [Version(os.fsdecode(name), kind, sequence, files, size,
                    datetime.fromtimestamp(committed_ns / 1e9, timezone.utc))
            for name, kind, sequence, files, size, committed_ns
            in _run(partial(_client(settings).versions, encode(container)))]
