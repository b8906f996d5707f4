"""Saving, restoring and copying. After a failure or Ctrl-C, the same call resumes."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from railyard import _native
from railyard._calls import (Name, Setting, attributes_of, choice_of, client_for, encode,
                             encode_all, monitored)
from railyard._progress import Progress, Totals


@dataclass(frozen=True)
class Summary(Totals):
    version: str | None
    seconds: float


@dataclass(frozen=True)
class Change:
    action: str  # "copy" or "delete".
    path: str
    type: str  # "file", "folder" or "link".
    bytes: int


@dataclass(frozen=True)
class CopySummary(Summary):
    deleted: int
    changes: list[Change]  # Only of a dry run.


def _transfer(call: "Callable[[_native.Monitor], _native._Summary]", progress: Progress) -> Summary:
    version, seconds, totals = monitored(call, progress)
    return Summary(*totals, os.fsdecode(version) or None, seconds)


def save(folder: Name, container: Name, name: str | None = None, *, replace: bool = False,
         oclass: str | None = None, pack: bool = False, allow_empty: bool = False,
         follow_links: bool = False, keep_links: bool = False, collective: bool = False,
         node_local: bool = False, incremental: bool = False,
         attrs: Mapping[str, object] | None = None, include: Name | Iterable[Name] = (),
         exclude: Name | Iterable[Name] = (), archive: bool = False, progress: Progress = None,
         **settings: Setting) -> Summary:
    """Commits a folder as a version, making the container if need be.

    The values of `attrs` are stored as str() gives them. `include` and `exclude` take globs.
    """
    attributes = attributes_of(attrs)
    return _transfer(partial(client_for(settings).save, encode(folder), encode(container),
                             encode(name), replace, encode(oclass), pack, allow_empty,
                             choice_of(follow_links=follow_links, keep_links=keep_links),
                             collective, node_local, incremental, attributes, encode_all(include),
                             encode_all(exclude), archive), progress)


def restore(container: Name, folder: Name, name: str | None = None, *,
            include: Name | Iterable[Name] = (), if_exists: bool = False, delete: bool = False,
            merge: bool = False, in_place: bool = False, collective: bool = False,
            node_local: bool = False, archive: bool = False, progress: Progress = None,
            **settings: Setting) -> Summary:
    """Writes a version, the newest by default, into a folder. `include` takes globs."""
    return _transfer(partial(client_for(settings).restore, encode(container), encode(folder),
                             encode(name), encode_all(include), if_exists,
                             choice_of(delete=delete, merge=merge), in_place, collective,
                             node_local, archive), progress)


def copy(source: Name | Iterable[Name], destination: Name, *, recursive: bool = False,
         collective: bool = False, include: Name | Iterable[Name] = (),
         exclude: Name | Iterable[Name] = (), delete: bool = False, dry_run: bool = False,
         archive: bool = False, progress: Progress = None, **settings: Setting) -> CopySummary:
    """Copies plain files and objects, as `railyard cp` does.

    If only some files fail, the OSError has `summary`, and `failures`: a dict of each one's
    location and error.
    """
    (_, seconds, totals), deleted, changes, failures, error = monitored(partial(
        client_for(settings).copy, encode_all(source), encode(destination), recursive, collective,
        encode_all(include), encode_all(exclude), delete, dry_run, archive), progress)
    summary = CopySummary(*totals, None, seconds, deleted, [
        Change(action, os.fsdecode(path), ("file", "folder", "link")[kind], size)
        for action, path, kind, size in changes])
    if error is None:
        return summary
    vars(error).update(summary=summary,
                       failures={os.fsdecode(location): each for location, each in failures})
    raise error
