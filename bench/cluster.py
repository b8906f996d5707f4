"""Round trips on the lab, and the speed of one of its links."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.movers import DIRECTIONS, Direction, Mover, environment
from bench.plan import MEMORY, CannotRun, Readings, scratch, written
from bench.process import Command, Process
from bench.sample import KIB, MIB, Sample
from lab import testbed

CHECKPOINT = Sample(1, 512 * MIB)
SHARDED_CHECKPOINT = Sample(1000, 200 * KIB)

# Columns of /proc/net/dev: the client sends a save's data, and receives a restore's.
_BYTES_COLUMN = {"save": 8, "restore": 0}


class Leg:
    """One direction of a round trip, with the kernel's count of what the rails have carried."""

    def __init__(self, lab: testbed.Lab, counters: Path, direction: Direction,
                 command: Command) -> None:
        self.lab = lab
        self.direction = direction
        self.command = Command([*lab.on_client, *command.words], command.environment)
        self._counters = counters
        self._at_start = self._read()

    def carried(self, rails: tuple[str, ...] = testbed.RAILS) -> int:
        now = self._read()
        return sum(now[rail] - self._at_start[rail] for rail in rails)

    def wait_for_bytes(self, process: Process, count: float) -> None:
        if not process.wait_until(lambda: self.carried() >= count):
            process.finish()
            raise CannotRun(f"the {self.direction} ended before it could be disturbed")

    def _read(self) -> dict[str, int]:
        rows = (line.split(":") for line in self._counters.read_text().splitlines()[2:])
        return {name.strip(): int(counts.split()[_BYTES_COLUMN[self.direction]])
                for name, counts in rows}


@contextmanager
def fresh_lab() -> Iterator[tuple[testbed.Lab, Path]]:
    """The lab, and its client's /proc/net/dev, which is cheap enough to poll."""
    if not testbed.can_build_lab():
        raise CannotRun("the lab needs root")
    with testbed.lab() as lab, subprocess.Popen(
            [*lab.on_client, "sh", "-c", "echo inside; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE) as resident:
        assert resident.stdout
        resident.stdout.readline()
        yield lab, Path(f"/proc/{resident.pid}/net/dev")


def round_trip(mover: Mover, sample: Sample, measure: Callable[[Leg], float]) -> Readings:
    """Saves and restores on a new lab. `measure` runs each leg, and need not undo its faults."""
    readings: Readings = {}
    with (fresh_lab() as (lab, counters), written(sample, MEMORY, copies=3) as source,
          scratch(MEMORY) as restored):
        for direction, folder in zip(DIRECTIONS, (source, restored)):
            command = mover.command(direction, folder, lab.endpoints)
            readings[direction] = measure(Leg(lab, counters, direction, command))
            lab.reset()
        sample.check(restored)
    return readings


@dataclass(frozen=True)
class Link:
    bytes_per_second: float
    framing: float  # What the counters show for each byte of data.


@cache
def one_link() -> dict[Direction, Link]:
    """What curl gets from one rail and one gateway: the limit that the figures are shares of."""
    sample = Sample(1, 128 * MIB)
    links = {}
    with fresh_lab() as (lab, counters), written(sample, MEMORY, copies=2) as source:
        curl = [*testbed.SIGNED_CURL, "--interface", "rail0", "--output", "/dev/null",
                f"{lab.endpoints[0]}/{testbed.BUCKET}/link"]
        upload = [*curl, "--upload-file", str(sample.path(source, 0))]
        for direction, words in zip(DIRECTIONS, (upload, curl)):
            leg = Leg(lab, counters, direction, Command(words, environment()))
            speed = sample.total_bytes / leg.command.run().seconds
            links[direction] = Link(speed, leg.carried() / sample.total_bytes)
    return links
