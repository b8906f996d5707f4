"""Listing, naming, comparing and replicating versions, and the rules for how much is kept."""

import os
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import partial

from railyard import _native
from railyard._calls import Name, Setting, client_for, encode, monitored
from railyard._transfers import Totals

_FILE_TYPES = ("file", "folder", "link")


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


def _version(fields: "_native._Version") -> Version:
    name, kind, sequence, files, size, committed_ns, attrs, made_from = fields
    return Version(os.fsdecode(name), kind, sequence, files, size,
                   datetime.fromtimestamp(committed_ns / 1e9, timezone.utc), attrs,
                   os.fsdecode(made_from) or None)


def versions(container: Name, **settings: Setting) -> list[Version]:
    """Lists a container's versions, oldest first."""
    return list(map(_version, monitored(partial(client_for(settings).versions, encode(container)))))


def snapshot(container: Name, name: str, *, source: str | None = None, replace: bool = False,
             **settings: Setting) -> Version:
    """Names the version `source`, or the newest with its edits. `replace` moves the name."""
    if source == "":
        raise ValueError("source is empty; name a version, or give None for the newest")
    return _version(monitored(partial(_native.snapshot, client_for(settings), encode(container),
                                      encode(name), encode(source), replace)))


def replicate(source: Name, destination: Name, name: str | None = None, *, all: bool = False,
              replace: bool = False, oclass: str | None = None, pack: bool = False,
              incremental: bool = False, collective: bool = False,
              **settings: Setting) -> Replication:
    """Copies a version, the newest by default, or all of them, to another container."""
    names, seconds, totals = monitored(partial(
        _native.replicate, client_for(settings), encode(source), encode(destination), encode(name),
        all, replace, collective, encode(oclass), pack, incremental))
    return Replication(*totals, names, seconds)


def diff(container: Name, first: str, second: str | None = None,
         **settings: Setting) -> list[Difference]:
    """Lists the paths at which two versions differ. `second` is the newest by default."""
    found = monitored(partial(_native.diff, client_for(settings), encode(container), encode(first),
                              encode(second)))
    return [Difference(os.fsdecode(path), change, _FILE_TYPES[kind], size)
            for path, change, kind, size in found]


def set_keep(container: Name, keep: int | None, **settings: Setting) -> None:
    """Sets how many checkpoints a container keeps from its next commit on; None keeps all."""
    if not (keep is None or isinstance(keep, int) and 0 < keep < 2**64):
        raise ValueError(f"keep is {keep!r}; give a whole number above 0, or None")
    monitored(partial(_native.set_keep, client_for(settings), encode(container), keep))


def set_quota(pool: Name, quota: int | str | None, **settings: Setting) -> None:
    """Sets a pool's quota, in bytes or as a size such as "80T"; None lifts it."""
    monitored(partial(_native.set_quota, client_for(settings), encode(pool),
                      encode("" if quota is None else str(quota))))
