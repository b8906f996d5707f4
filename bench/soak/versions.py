"""Saves, restores and prunes one container, and holds it to a model of what must be there."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from bench.plan import MEMORY, scratch
from bench.process import CommandFailed
from bench.sample import KIB, MIB
from bench.soak.site import FAILED, LOST, WRONG, Site, files_in
from lab import testbed

CONTAINER = f"s3://{testbed.BUCKET}/versions"


@dataclass
class Model:
    """Versions are numbered as they begin.

    A killed command's last request may arrive late, so what it did stays open until a later commit.
    """

    present: set[int] = field(default_factory=set)
    undecided: set[int] = field(default_factory=set)

    def begin_prune(self, keep: int) -> None:
        doomed = set(sorted(self.present | self.undecided)[:-keep])
        self.present -= doomed
        self.undecided |= doomed

    def settle(self, listed: set[int]) -> tuple[set[int], set[int]]:
        """Takes a listing from after a commit. Gives what is lost, and what should not be there."""
        surprises = self.present - listed, listed - self.present - self.undecided
        self.present, self.undecided = set(listed), set()
        return surprises


class Versions:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._model = Model()
        self._numbers = count(1)

    def run(self) -> None:
        site = self._site
        site.insist("cont", "create", CONTAINER)
        steps = (self._save, self._restore, self._prune, self._save_beside_prune)
        while site.goes_on_after(2):
            try:
                site.random.choices(steps, weights=(4, 4, 1, 1))[0]()
            except CommandFailed as failure:
                site.fault(FAILED, failure)
        for number in self._model.present:
            self._restore_whole(number, kill_at=None)
        site.insist("verify", CONTAINER)

    def _content(self, number: int) -> dict[str, bytes]:
        """Too small for bookkeeping; or many files; or one that goes up in parts."""
        noise = random.Random(f"{self._site.seed}/{number}")
        sizes = noise.choices(([MIB] * 3, [8 * KIB] * 70, [40 * MIB, KIB]), weights=(5, 2, 2))[0]
        return {f"{index % 3}/{index}": noise.randbytes(noise.randrange(size))
                for index, size in enumerate(sizes)}

    def _save(self) -> None:
        self._save_as(self._begin_version(), self._site.moment_to_kill())

    def _begin_version(self) -> int:
        number = next(self._numbers)
        self._model.undecided.add(number)
        return number

    def _save_as(self, number: int, kill_at: float | None) -> None:
        site = self._site
        packing = ["--pack"] if site.random.random() < 0.25 else []
        abandon = site.random.random() < 0.3
        with scratch(MEMORY) as source:
            for name, content in self._content(number).items():
                (source / name).parent.mkdir(exist_ok=True)
                (source / name).write_bytes(content)
            words: list[str | Path] = ["save", source, CONTAINER, f"--name={number}", *packing]
            if site.attempt(*words, kill_at=kill_at) is None:
                if abandon and kill_at is not None:
                    return site.count("abandoned saves")
                site.insist(*words)
        site.count("saves")
        self._model.present.add(number)

    def _save_beside_prune(self) -> None:
        number, keep = self._begin_version(), self._site.random.randint(2, 5)
        self._model.begin_prune(keep)
        with ThreadPoolExecutor(1) as beside:
            pruning = beside.submit(self._prune_to, keep, self._site.moment_to_kill())
            self._save_as(number, kill_at=None)
            pruning.result()

    def _prune(self) -> None:
        keep = self._site.random.randint(2, 5)
        self._model.begin_prune(keep)
        self._prune_to(keep, self._site.moment_to_kill())

    def _prune_to(self, keep: int, kill_at: float | None) -> None:
        if self._site.attempt("prune", CONTAINER, f"--keep={keep}", kill_at=kill_at) is not None:
            self._site.count("prunes")

    def _settle(self) -> None:
        site = self._site
        site.insist("cont", "set-attr", CONTAINER, "settled", str(next(self._numbers)))
        listing = json.loads(site.insist("versions", CONTAINER, "--json"))
        lost, unexpected = self._model.settle({int(version["name"]) for version in listing})
        for number in lost:
            site.fault(LOST, f"version {number}")
        for number in unexpected:
            site.fault(WRONG, f"version {number} is back")

    def _restore(self) -> None:
        self._settle()
        if self._model.present:
            number = self._site.random.choice(sorted(self._model.present))
            self._restore_whole(number, self._site.moment_to_kill())

    def _restore_whole(self, number: int, kill_at: float | None) -> None:
        site, wanted = self._site, self._content(number)
        with scratch(MEMORY) as target:
            words: list[str | Path] = ["restore", CONTAINER, target, f"--name={number}"]
            if site.attempt(*words, kill_at=kill_at) is None:
                # A kill among the renames leaves the marker, which the rerun has to remove.
                named = {name: content for name, content in files_in(target).items()
                         if not name.startswith("RAILYARD-RESTORE-INCOMPLETE-")}
                site.compare(named, {name: wanted[name] for name in named.keys() & wanted.keys()},
                             f"a killed restore of version {number}")
                site.insist(*words)
            site.compare(files_in(target), wanted, f"version {number}")
        site.count("restores")
