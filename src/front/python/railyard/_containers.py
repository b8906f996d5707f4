"""Making, checking, rescuing and destroying containers and pools."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from railyard import _native
from railyard._calls import Name, Setting, client_for, encode, encode_all, monitored, settings_of
from railyard._progress import Progress
from railyard._versions import Removal, Transfer, count_of, removal_of, transfer_of, with_records


@dataclass(frozen=True)
class ContainerInfo:
    location: str
    id: str
    pool: str | None
    oclass: str
    pack: bool
    incremental: bool
    keep: int | None
    version_count: int
    transfer_count: int
    newest: str | None
    bytes: int
    stored_bytes: int  # With copies and parity.
    attrs: dict[str, str]


@dataclass(frozen=True)
class Target:
    number: int
    location: str
    problem: str | None  # Why it is disabled.
    free_bytes: int | None


@dataclass(frozen=True)
class PoolInfo:
    location: str
    id: str
    group: str | None
    targets: list[Target]
    container_count: int
    quota_bytes: int | None
    used_bytes: int
    free_bytes: int | None
    needs_repair: bool
    to_repair: list[str]


@dataclass(frozen=True)
class Damage:
    version: str | None
    path: str | None
    cause: str
    repairable: bool


@dataclass(frozen=True)
class Verification:
    versions: list[str]
    damage: list[Damage]  # The first 1,000.
    damage_count: int
    repaired_count: int
    log_loss: str | None
    bytes: int
    seconds: float


@dataclass(frozen=True)
class Scavenged:
    name: str
    kind: str
    files: int
    bytes: int
    fate: str  # "saved", "saved_before", "would_save", "not_needed" or "incomplete".
    missing_ranks: str
    cleaned: bool


@dataclass(frozen=True)
class Halt:
    """When a container's jobs are to stop. Any one condition is enough."""

    now: bool = False
    checkpoints: int | None = None
    after: datetime | None = None
    before: datetime | None = None
    seconds: int | None = None  # How long ahead of `before`, or of the job's end.


def create_container(container: Name, *, oclass: str | None = None, pack: bool = False,
                     incremental: bool = False, keep: int | None = None,
                     **settings: Setting) -> ContainerInfo:
    """Also succeeds if the very same container exists."""
    return ContainerInfo(**monitored(partial(
        _native.create_container, client_for(settings), encode(container), encode(oclass), pack,
        count_of(keep), incremental)))


def query_container(container: Name, **settings: Setting) -> ContainerInfo:
    return ContainerInfo(**monitored(partial(_native.query_container, client_for(settings),
                                             encode(container))))


def destroy_container(container: Name, *, dry_run: bool = False, **settings: Setting) -> Removal:
    return removal_of(monitored(partial(_native.destroy_container, client_for(settings),
                                        encode(container), dry_run)))


def set_attr(container: Name, name: str, value: object, **settings: Setting) -> None:
    """Stores the value as str() gives it. None removes the attribute."""
    monitored(partial(_native.set_attr, client_for(settings), encode(container), encode(name),
                      None if value is None else encode(str(value))))


def verify(container: Name, name: str | None = None, *, repair: bool = False,
           replace_targets: Mapping[Name | int, Name] | None = None, progress: Progress = None,
           **settings: Setting) -> Verification:
    """Reads every version, or one. Damage is returned, not raised."""
    replacements = [(encode(str(old) if isinstance(old, int) else old), encode(new))
                    for old, new in (replace_targets or {}).items()]
    found = monitored(partial(_native.verify, client_for(settings), encode(container), encode(name),
                              repair, replacements), progress)
    return Verification(**with_records(found, "damage", Damage))


def transfers(container: Name, **settings: Setting) -> list[Transfer]:
    """Lists the unfinished saves, oldest first."""
    return [transfer_of(each) for each in monitored(partial(
        _native.transfers, client_for(settings), encode(container)))]


def cancel_transfer(container: Name, id: str, *, dry_run: bool = False,
                    **settings: Setting) -> Transfer:
    return transfer_of(monitored(partial(_native.cancel_transfer, client_for(settings),
                                         encode(container), encode(id), dry_run)))


def scavenge(cache: Name, container: Name, *, dry_run: bool = False, clean: bool = False,
             progress: Progress = None, **settings: Setting) -> list[Scavenged]:
    """Saves a dead job's datasets from its cache. One that is incomplete is returned as such."""
    return [Scavenged(**each) for each in monitored(partial(
        _native.scavenge, client_for(settings), encode(cache), encode(container), dry_run, clean),
        progress)]


def get_halt(container: Name, **settings: Setting) -> Halt:
    return Halt(**monitored(partial(_native.halt, client_for(settings), encode(container))))


def set_halt(container: Name, halt: Halt, **settings: Setting) -> None:
    """Replaces all the conditions. `Halt()` clears them."""
    if not all(0 <= (count or 0) < 2**31 for count in (halt.checkpoints, halt.seconds)):
        raise ValueError(f"{halt} has a count that is negative or too large")
    after, before = (None if time is None else round(time.timestamp() * 1e6) * 1000
                     for time in (halt.after, halt.before))
    monitored(partial(_native.set_halt, client_for(settings), encode(container), halt.now,
                      halt.checkpoints, after, before, halt.seconds))


def _pool_of(fields: dict[str, Any]) -> PoolInfo:
    return PoolInfo(**with_records(fields, "targets", Target))


def _quota_of(quota: int | str | None) -> bytes:
    return encode(None if quota is None else str(quota))


def create_pool(pool: Name, targets: Name | Iterable[Name] = (), *, quota: int | str | None = None,
                group: str | None = None, **settings: Setting) -> PoolInfo:
    """Also succeeds if the very same pool exists. It records the setting `endpoints`."""
    recorded = os.environb.get(b"RAILYARD_ENDPOINTS", b"")
    return _pool_of(monitored(partial(_native.create_pool, client_for(settings), encode(pool),
                                      encode_all(targets), _quota_of(quota), encode(group),
                                      settings_of(settings).get("endpoints", recorded))))


def query_pool(pool: Name, **settings: Setting) -> PoolInfo:
    return _pool_of(monitored(partial(_native.query_pool, client_for(settings), encode(pool))))


def list_containers(pool: Name, **settings: Setting) -> list[ContainerInfo]:
    return [ContainerInfo(**each) for each in monitored(partial(
        _native.list_containers, client_for(settings), encode(pool)))]


def destroy_pool(pool: Name, *, recursive: bool = False, dry_run: bool = False,
                 **settings: Setting) -> list[ContainerInfo]:
    """Removes an empty pool or, with `recursive`, its containers too, which it returns."""
    return [ContainerInfo(**each) for each in monitored(partial(
        _native.destroy_pool, client_for(settings), encode(pool), dry_run, recursive))]


def set_quota(pool: Name, quota: int | str | None, **settings: Setting) -> None:
    """Sets a pool's quota, in bytes or as a size such as "80T"; None lifts it."""
    monitored(partial(_native.set_quota, client_for(settings), encode(pool), _quota_of(quota)))
