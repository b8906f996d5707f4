"""What the client spends in CPU, time and memory, against MinIO on loopback."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from bench.movers import DIRECTIONS, Mover
from bench.plan import MEMORY, CannotRun, Plan, Readings, scratch, written
from bench.report import Row, Target, listing
from bench.sample import GIB, KIB, MIB, Sample
from lab import testbed


def cpu(plan: Plan) -> Iterator[Row]:
    """CPU for a GiB, and the busiest thread's share of it."""
    sample = Sample(1, GIB).scaled(plan.scale)
    results = plan.beside_peers(lambda mover: loopback_round_trip(mover, sample))
    for direction, bound in zip(DIRECTIONS, (0.3, 1.2)):
        yield against_s5cmd(f"{direction} {sample}, CPU", results, f"{direction} CPU",
                            Target("at most", bound, "{:.2f}x s5cmd"))
    for direction in DIRECTIONS:
        shares = {name: readings[f"{direction} thread"] for name, readings in results.items()}
        yield Target("under", 0.9, "{:.0%}").judge(
            f"{direction} {sample}, busiest thread's share of the CPU", shares["railyard"],
            listing(shares, "{:.0%}"))


def small_files(plan: Plan) -> Iterator[Row]:
    """10,000 files of 4 KiB."""
    sample = Sample(10_000, 4 * KIB).scaled(plan.scale)
    results = plan.beside_peers(lambda mover: loopback_round_trip(mover, sample))
    for direction in DIRECTIONS:
        yield against_s5cmd(f"{direction} {sample}, time", results, f"{direction} time",
                            Target("under", 1, "{:.2f}x s5cmd"))


def memory_large(plan: Plan) -> Iterator[Row]:
    """Peak memory for a 20 GiB file. Run once; needs 41 GiB of disk."""
    return _peak_memory(plan, Sample(1, 20 * GIB).scaled(plan.scale), plan.disk)


def memory_many(plan: Plan) -> Iterator[Row]:
    """Peak memory for 200,000 files. Run once."""
    return _peak_memory(plan, Sample(200_000, 4 * KIB).scaled(plan.scale), MEMORY)


def local_minio(parent: Path) -> AbstractContextManager[testbed.Server]:
    if not testbed.has_minio():
        raise CannotRun("needs minio on PATH")
    return testbed.minio_server(parent=parent)


def loopback_round_trip(mover: Mover, sample: Sample) -> Readings:
    readings = {}
    with (local_minio(MEMORY) as server, written(sample, MEMORY, copies=3) as source,
          scratch(MEMORY) as restored):
        for direction, folder in zip(DIRECTIONS, (source, restored)):
            with mover.command(direction, folder, (server.url,)).start() as process:
                ticks = process.wait_for_threads()
                usage = process.finish()
            readings[f"{direction} time"] = usage.seconds
            readings[f"{direction} CPU"] = usage.cpu_seconds
            readings[f"{direction} thread"] = max(ticks) / sum(ticks) if any(ticks) else 1
        sample.check(restored)
    return readings


def against_s5cmd(what: str, results: dict[str, Readings], key: str, target: Target) -> Row:
    seconds = {name: readings[key] for name, readings in results.items()}
    ratio = seconds["railyard"] / seconds["s5cmd"] if "s5cmd" in seconds else None
    return target.judge(what, ratio, listing(seconds, "{:.2f} s"))


def _peak_memory(plan: Plan, sample: Sample, parent: Path) -> Iterator[Row]:
    with local_minio(parent) as server, written(sample, parent, copies=2) as folder:
        saved = plan.railyard.command("save", folder, (server.url,)).run()
        shutil.rmtree(folder)  # Makes room.
        restored = plan.railyard.command("restore", folder, (server.url,)).run()
        sample.check(folder)
    for direction, usage in zip(DIRECTIONS, (saved, restored)):
        yield Target("under", 256, "{:.0f} MiB").judge(
            f"{direction} {sample}, peak memory", usage.peak_bytes / MIB,
            f"one run of {usage.seconds:.1f} s")
