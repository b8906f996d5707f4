"""The RAM gateway as a near or a distant store, and the clients that are measured against it."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from bench.movers import REMOTE, Railyard, S5cmd, environment
from bench.plan import CACHE, MEMORY, Plan, Readings, scratch
from bench.process import Command, Usage
from bench.sample import GIB, MIB, Sample
from lab.gateway import RamGateway, ram_gateway

Operation = Literal["save", "restore", "verify"]

_CRT_PYTHON = CACHE / "crt/bin/python"  # From tools/install-crt.


class Tuning(NamedTuple):
    connections: int
    part_mib: int

    def __str__(self) -> str:
        return f"{self.connections} x {self.part_mib} MiB"


@dataclass(frozen=True)
class RamStore:
    label: str
    bare_connections: tuple[int, ...]  # The bare client tries each, and its best counts.
    peer_tunings: tuple[Tuning, ...]  # Likewise for s5cmd and the CRT.
    delay_ms: int = 0
    mb_per_s: int = 0  # For each connection; 0 sets no limit.
    tls: bool = False

    def start(self, plan: Plan, sample: Sample) -> AbstractContextManager[RamGateway]:
        data_mib = sample.total_bytes // MIB
        # A part that is sent twice is held twice for a while.
        return ram_gateway(
            plan.built("bin/ram_gateway"), "--capacity-mib", str(2 * data_mib + 1024),
            "--prefault-mib", str(data_mib + 64), "--delay-ms", str(self.delay_ms),
            "--mb-per-s", str(self.mb_per_s), tls=self.tls)


_CORES = len(os.sched_getaffinity(0))
NEAR = RamStore("near", (_CORES, 4 * _CORES),
                (Tuning(_CORES, 64), Tuning(4 * _CORES, 16), Tuning(16 * _CORES, 8)))
NEAR_TLS = replace(NEAR, label="near, with TLS", tls=True)
DISTANT_SLOW = RamStore("30 ms and 10 MB/s a connection", (64,), (Tuning(64, 16), Tuning(256, 8)),
                        delay_ms=30, mb_per_s=10)
DISTANT_FAST = RamStore("30 ms and 90 MB/s a connection", (64,),
                        (Tuning(32, 16), Tuning(64, 32), Tuning(128, 8)), delay_ms=30, mb_per_s=90)


class Client(Protocol):
    """One program with one choice of settings."""

    @property
    def name(self) -> str:
        """The program's, followed by any settings in brackets."""

    @property
    def can_verify(self) -> bool: ...

    def run(self, operation: Operation, folder: Path, gateway: RamGateway) -> Usage: ...


def pointed_at(gateway: RamGateway, *words: object) -> Command:
    return Command([str(word) for word in words], {**environment(), **gateway.environment})


@dataclass(frozen=True)
class RailyardClient:
    railyard: Railyard
    name = "railyard"
    can_verify = True

    def run(self, operation: Operation, folder: Path, gateway: RamGateway) -> Usage:
        if operation == "verify":
            return pointed_at(gateway, self.railyard.program, "verify", f"s3://{REMOTE}").run()
        words = self.railyard.command(operation, folder, (gateway.url,)).words
        return pointed_at(gateway, *words).run()


@dataclass(frozen=True)
class BareClient:
    program: Path
    sample: Sample
    connections: int
    can_verify = True

    @property
    def name(self) -> str:
        return f"bare ({self.connections} sockets)"

    def run(self, operation: Operation, folder: Path, gateway: RamGateway) -> Usage:
        verb = {"save": "put", "restore": "get", "verify": "discard"}[operation]
        file = self.sample.path(folder, 0)
        file.parent.mkdir(exist_ok=True)
        return pointed_at(gateway, self.program, verb, gateway.url, self.connections, file,
                          self.sample.total_bytes).run()


@dataclass(frozen=True)
class S5cmdClient:
    tuning: Tuning
    can_verify = False

    @property
    def name(self) -> str:
        return f"s5cmd ({self.tuning})"

    def run(self, operation: Operation, folder: Path, gateway: RamGateway) -> Usage:
        assert operation != "verify"
        *words, source, target = S5cmd().command(operation, folder, (gateway.url,)).words
        return pointed_at(gateway, *words, "--concurrency", self.tuning.connections,
                          "--part-size", self.tuning.part_mib, source, target).run()


@dataclass(frozen=True)
class CrtClient:
    sample: Sample
    tuning: Tuning
    can_verify = False

    @property
    def name(self) -> str:
        return f"CRT ({self.tuning})"

    def run(self, operation: Operation, folder: Path, gateway: RamGateway) -> Usage:
        script = Path(__file__).with_name("crt_copy.py")
        with pointed_at(gateway, _CRT_PYTHON, script, operation, self.sample.path(folder, 0),
                        REMOTE, *self.tuning).start() as process:
            usage = process.finish()
            seconds, cpu_seconds = map(float, process.output().split()[-2:])
        return replace(usage, seconds=seconds, cpu_seconds=cpu_seconds)


def clients(plan: Plan, store: RamStore, sample: Sample) -> Iterator[Client]:
    """Those that move a sample of one file."""
    yield RailyardClient(plan.railyard)
    for connections in store.bare_connections:
        yield BareClient(plan.built("bin/bare_client"), sample, connections)
    for tuning in store.peer_tunings if plan.with_peers else ():
        if shutil.which("s5cmd"):
            yield S5cmdClient(tuning)
        if _CRT_PYTHON.exists():
            yield CrtClient(sample, tuning)


def round_trip(client: Client, operations: Sequence[Operation], gateway: RamGateway,
               sample: Sample, source: Path) -> Readings:
    """Starts from an empty store. Each reading's key is an operation and a unit."""
    readings: Readings = {}
    gateway.clear()
    for operation in operations:
        if operation == "verify" and not client.can_verify:
            continue
        with scratch(MEMORY) as restored:
            gateway.take_counters()
            usage = client.run(operation, source if operation == "save" else restored, gateway)
            counters = gateway.take_counters()
            if operation == "restore":
                sample.check(restored)
        readings |= {
            f"{operation} GB/s": sample.total_bytes / usage.seconds / 1e9,
            f"{operation} CPU s/GiB": usage.cpu_seconds * GIB / sample.total_bytes,
            f"{operation} MiB": usage.peak_bytes / MIB,
            f"{operation} requests": counters.requests,
            f"{operation} in sequence": counters.in_sequence,
            f"{operation} at once": counters.most_at_once}
    return readings


@dataclass(frozen=True)
class Best:
    """One program's readings for one operation, with the settings that were fastest at it."""

    name: str
    readings: Readings  # By unit.


def best_of_each(results: Mapping[str, Readings], operation: Operation) -> dict[str, Best]:
    """By program, from the readings of each client. Those that lack the operation are left out."""
    best: dict[str, Best] = {}
    for name, readings in results.items():
        own = {key.removeprefix(f"{operation} "): value for key, value in readings.items()
               if key.startswith(f"{operation} ")}
        program = name.partition(" (")[0]
        if own and (program not in best or own["GB/s"] > best[program].readings["GB/s"]):
            best[program] = Best(name, own)
    return best
