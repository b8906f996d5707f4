"""Listing, naming, comparing and replicating versions, and the rules for how much is kept."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from railyard import _native
from railyard._calls import Name, Setting, client_for, encode, monitored
from railyard._progress import Progress, Totals


@dataclass(frozen=True)
class Version:
    name: str
    kind: str
    sequence: int
    files: int
    bytes: int
    committed: datetime
    attrs: dict[str, str] = field(default_factory=dict, hash=False)
    made_from: str | None = None  # The version that a snapshot or a rollback was made from.


@dataclass(frozen=True)
class Replication(Totals):
    versions: list[str]
    seconds: float


@dataclass(frozen=True)
class Difference:
    path: str
    change: str  # "added", "removed", "changed", "attributes" or "unknown".
    type: str
    bytes: int


@dataclass(frozen=True)
class Worker:
    rank: int
    node: str
    last_seen: datetime | None


@dataclass(frozen=True)
class Transfer:
    """A save that has been begun, and neither committed nor cancelled."""

    id: str
    name: str
    files: int
    bytes: int
    done_bytes: int
    begun: datetime
    workers: list[Worker]
    kind: str  # "save" or "flush".


@dataclass(frozen=True)
class Removal:
    """What has been removed or, in a dry run, would be."""

    versions: list[Version]
    cancelled: list[Transfer]
    unfinished: list[Transfer]  # These stay, since they may yet be finished.
    freed_bytes: int


def with_records(fields: dict[str, Any], name: str, kind: type) -> dict[str, Any]:
    """Turns the dicts in one field's list into dataclasses."""
    return {**fields, name: [kind(**each) for each in fields[name]]}


def transfer_of(fields: dict[str, Any]) -> Transfer:
    return Transfer(**with_records(fields, "workers", Worker))


def removal_of(fields: dict[str, Any]) -> Removal:
    return Removal([Version(**each) for each in fields["versions"]],
                   [transfer_of(each) for each in fields["cancelled"]],
                   [transfer_of(each) for each in fields["unfinished"]], fields["freed_bytes"])


def count_of(keep: int | None) -> int | None:
    if not (keep is None or type(keep) is int and 0 < keep < 2**64):
        raise ValueError(f"keep is {keep!r}; give a whole number above 0, or None")
    return keep


def versions(container: Name, **settings: Setting) -> list[Version]:
    """Lists a container's versions, oldest first."""
    return [Version(**each) for each in monitored(partial(_native.versions, client_for(settings),
                                                          encode(container)))]


def snapshot(container: Name, name: str, *, source: str | None = None, replace: bool = False,
             **settings: Setting) -> Version:
    """Names the version `source`, or the newest with its edits. `replace` moves the name."""
    if source == "":
        raise ValueError("source is empty; name a version, or give None for the newest")
    return Version(**monitored(partial(_native.snapshot, client_for(settings), encode(container),
                                       encode(name), encode(source), replace)))


def rollback(container: Name, name: str, **settings: Setting) -> Version:
    """Commits a version anew, as the newest."""
    return Version(**monitored(partial(_native.rollback, client_for(settings), encode(container),
                                       encode(name))))


def prune(container: Name, *, keep: int | None = None, name: str | None = None,
          dry_run: bool = False, **settings: Setting) -> Removal:
    """Removes all checkpoints but the `keep` newest, or else the version `name`."""
    if (keep is None) == (not name):
        raise ValueError("give either keep or name")
    return removal_of(monitored(partial(_native.prune, client_for(settings), encode(container),
                                        count_of(keep), encode(name), dry_run)))


def replicate(source: Name, destination: Name, name: str | None = None, *, all: bool = False,
              replace: bool = False, oclass: str | None = None, pack: bool = False,
              incremental: bool = False, collective: bool = False, progress: Progress = None,
              **settings: Setting) -> Replication:
    """Copies a version, the newest by default, or all of them, to another container."""
    names, seconds, totals = monitored(partial(
        _native.replicate, client_for(settings), encode(source), encode(destination), encode(name),
        all, replace, collective, encode(oclass), pack, incremental), progress)
    return Replication(*totals, names, seconds)


def diff(container: Name, first: str, second: str | None = None,
         **settings: Setting) -> list[Difference]:
    """Lists the paths at which two versions differ. `second` is the newest by default."""
    return [Difference(**each) for each in monitored(partial(
        _native.diff, client_for(settings), encode(container), encode(first), encode(second)))]


def set_keep(container: Name, keep: int | None, **settings: Setting) -> None:
    """Sets how many checkpoints a container keeps from its next commit on; None keeps all."""
    monitored(partial(_native.set_keep, client_for(settings), encode(container), count_of(keep)))
