"""What a container must hold, and what a restore or a restart may give, by the promises alone."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Tree = dict[str, str]  # As trees.contents() gives it.
_NO_BYTES = hashlib.sha1().hexdigest()

WHOLE = "promise 1, a version is whole or absent"
KEPT = "promise 2, nothing goes unless the user asked"
DONE = "promise 5, status 0 means done"
PROVED = "promise 7, absent is proved"


@dataclass(eq=False)
class Version:
    name: str
    tree: Tree
    begun: int  # The newest version is the one that began last.
    sequence: int | None = None  # Tells it from others of its name, once it has been listed.
    losses: int = 0  # At most so many copies or cells of any of its bytes are gone.
    is_old: bool = False  # The next purge may take its files.
    is_spared: bool = False  # It was unusable when a job started afresh.

    @property
    def has_bytes(self) -> bool:
        return any(content not in ("folder", _NO_BYTES) for content in self.tree.values())

    def is_displaced(self, versions: Collection["Version"], keep: int) -> bool:
        """Whether a keep rule may remove it."""
        successors = sum(each.begun > self.begun and each.has_bytes >= self.has_bytes
                         for each in versions)
        return not self.is_spared and 0 < keep <= successors

    def __repr__(self) -> str:
        return f"{self.name}@{self.begun}"


@dataclass
class History:
    tolerance: int  # How many targets the object class may lose.
    listed: list[Version] = field(default_factory=list)
    cached: list[Version] = field(default_factory=list)  # All that a job's cache may hold.
    safe_in_cache: Version | None = None  # Completed there, and not yet committed.
    has_committed: bool = False

    def is_first_run(self) -> bool:
        return not self.has_committed and not self.safe_in_cache

    def named(self, name: str) -> Version | None:
        return next((version for version in self.listed if version.name == name), None)

    def is_readable(self, version: Version, targets_away: int = 0) -> bool:
        """Whether it has to be. Any other may fail, but never give wrong bytes."""
        return version.losses + targets_away <= self.tolerance

    def unflushed(self) -> list[Version]:
        return [version for version in self.cached if version.sequence is None]

    def update(self, listing: Sequence[Mapping[str, Any]], may_come: Collection[Version] = (),
               may_go: Collection[Version] = (), keep: int = 0) -> list[Version]:
        """Takes over what `versions` lists, if the change is allowed. Returns those that came."""
        now, came = [], []
        for entry in listing:
            version = self.named(entry["name"])
            if not version or version.sequence != entry["sequence"]:
                version = next((each for each in may_come if each.name == entry["name"]), None)
                assert version, f"{WHOLE}: nobody committed {entry}"
                version.sequence, version.losses = entry["sequence"], 0
                came.append(version)
            now.append(version)
        assert now == sorted(now, key=lambda version: version.begun), f"{DONE}: the order is {now}"

        for version in self.listed:
            is_replaced = any(each.name == version.name for each in came)
            assert version in (*now, *may_go) or is_replaced or version.is_displaced(now, keep), (
                f"{KEPT}: {version} has gone, and {now} are left")
        self.listed = now
        self.has_committed |= bool(now)
        if self.safe_in_cache and any(each.begun >= self.safe_in_cache.begun for each in now):
            self.safe_in_cache = None
        return came

    def least_restart(self) -> Version | None:
        """A job restarts from this checkpoint or a newer one. An absent target changes nothing."""
        usable = [version for version in self.listed if self.is_readable(version)]
        return self.safe_in_cache or (usable[-1] if usable else None)

    def check_restart(self, name: str | None, tree: Tree | None, start_afresh: bool) -> None:
        least = self.least_restart()
        if name is None:
            assert not least, f"{PROVED}: the job starts from nothing, though there is {least}"
            assert start_afresh or self.is_first_run(), f"{PROVED}: the job starts over by itself"
            for version in self.listed:
                version.is_spared = True
            return
        found = [version for version in self.listed + self.cached
                 if (version.name, version.tree) == (name, tree)]
        assert found, f"{WHOLE}: the job restarts from {name}, with {tree}"
        assert not least or max(version.begun for version in found) >= least.begun, (
            f"{PROVED}: the job goes back to {name}, though there is {least}")
