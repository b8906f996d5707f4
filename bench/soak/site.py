"""What the actors of a soak share: one lab, the command, the clock, and a tally of events."""

import random
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from bench.movers import Railyard, environment
from bench.process import CommandFailed
from lab import testbed

WRONG, LOST, FAILED = "wrong files", "lost versions or files", "other failures"

_WORTH_A_RERUN = (7, 10)  # No answer in time; an unknown outcome.
_PATIENCE_S = 300


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    memory_bytes: list[int] = field(default_factory=list)
    descriptors: list[int] = field(default_factory=list)


@dataclass
class Site:
    """Each actor has one of its own, in a process of its own."""

    railyard: Railyard
    lab: testbed.Lab
    seed: str
    end: float
    tally: Tally = field(default_factory=Tally)
    _seconds_taken: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)

    def goes_on_after(self, longest_pause_s: float) -> bool:
        time.sleep(self.random.uniform(0, longest_pause_s))
        return time.monotonic() < self.end

    def count(self, what: str, amount: int = 1) -> None:
        self.tally.counts[what] += amount

    def fault(self, kind: str, detail: object) -> None:
        self.count(kind)
        print(f"  {self.seed}: {kind}: {detail}", file=sys.stderr)

    def attempt(self, *words: str | Path, kill_at: float | None = None) -> str | None:
        """The output, or None if it must be run again. `kill_at` is a share of its usual time."""
        verb, started = str(words[0]), time.monotonic()
        limit = _PATIENCE_S if kill_at is None else kill_at * self._seconds_taken.get(verb, 1)
        try:
            result = subprocess.run(
                [*self.lab.on_client, self.railyard.program, *words], timeout=limit, text=True,
                env={**environment(), **self.lab.environment}, capture_output=True)
        except subprocess.TimeoutExpired:
            if kill_at is None:
                raise CommandFailed(f"{words} still ran after {limit} s") from None
            self.count("kills")
            return None
        if result.returncode in _WORTH_A_RERUN:
            self.count("outages reported")
            print(f"  {self.seed}: {result.stderr.splitlines()[-1]}", file=sys.stderr)
            return None
        if result.returncode != 0:
            raise CommandFailed(f"{words}: status {result.returncode}: {result.stderr[-1000:]}")
        self._seconds_taken[verb] = time.monotonic() - started
        return result.stdout

    def insist(self, *words: str | Path) -> str:
        for _ in range(5):
            if (output := self.attempt(*words)) is not None:
                return output
        raise CommandFailed(f"{words} found no store five times")

    def moment_to_kill(self) -> float | None:
        return self.random.random() if self.random.random() < 0.4 else None

    def compare(self, found: dict[str, bytes], wanted: dict[str, bytes], where: object) -> None:
        for name in wanted.keys() - found.keys():
            self.fault(LOST, f"{where} lacks {name}")
        for name, content in found.items():
            self.count("bytes compared", len(content))
            if content != wanted.get(name):
                self.fault(WRONG, f"{name} of {where}")


def files_in(folder: Path) -> dict[str, bytes]:
    """But for a transfer's bookkeeping and temporary names."""
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_bytes() for name in names if ".railyard-" not in name}
