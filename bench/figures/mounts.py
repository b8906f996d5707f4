"""A container as a file system."""

import os
import random
import resource
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.cluster import CHECKPOINT, fresh_lab, one_link
from bench.figures.client import local_minio
from bench.mounts import mounted, need_mounts
from bench.movers import DIRECTIONS, Mover, Rclone, environment
from bench.plan import MEMORY, Plan, Readings, scratch, written
from bench.process import Command
from bench.report import Row, Target, listing
from bench.sample import KIB, MIB, Sample, WrongBytes

_BUDGET_BYTES = 128 * MIB
_SECONDS = 5


def mount_speed(plan: Plan) -> Iterator[Row]:
    """One sequential writer, and one reader, through a mount on the lab."""
    need_mounts(plan.railyard)
    sample = CHECKPOINT.scaled(plan.scale)

    def megabytes_per_second(source: Path, target: Path) -> float:
        copy = Command(["dd", f"if={source}", f"of={target}", "bs=1M"], environment())
        return sample.total_bytes / copy.run().seconds / 1e6

    def trial(mover: Mover) -> Readings:
        with (fresh_lab() as (lab, _), written(sample, MEMORY, copies=3) as source,
              scratch(MEMORY) as back):
            sample.path(back, 0).parent.mkdir()
            with mounted(mover, lab.endpoints, lab.on_client) as mount:
                up = megabytes_per_second(sample.path(source, 0), mount.folder / "file")
            with mounted(mover, lab.endpoints, lab.on_client) as mount:
                down = megabytes_per_second(mount.folder / "file", sample.path(back, 0))
            sample.check(back)
        return dict(zip(DIRECTIONS, (up, down)))

    link, results = one_link(), _beside_rclone(plan, trial)
    for direction, verb in zip(DIRECTIONS, ("write", "read")):
        limit = 4 * link[direction].bytes_per_second / 1e6
        shares = {name: speeds[direction] / limit for name, speeds in results.items()}
        yield Target("at least", 0.8, "{:.1%}").judge(
            f"{verb} {sample} through a mount", shares["railyard"],
            f"{listing(shares, '{:.1%}')} of {limit:.1f} MB/s (4 x curl on one link)")


def mount_memory(plan: Plan) -> Iterator[Row]:
    """What random reads over 1,000 open files add to a mount's memory."""
    need_mounts(plan.railyard)
    sample = Sample(1000, MIB).scaled(plan.scale)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def trial(mover: Mover) -> Readings:
        with (local_minio(MEMORY) as server, written(sample, MEMORY, copies=2) as source,
              ExitStack() as stack):
            mover.command("save", source, (server.url,)).run()
            mount = stack.enter_context(mounted(mover, (server.url,)))
            idle = mount.peak_bytes()
            pairs = [[stack.enter_context(sample.path(root, index).open("rb")).fileno()
                      for root in (source, mount.folder)] for index in range(sample.files)]

            def read(seed: int) -> None:
                offset = random.Random(seed).randrange(sample.file_bytes)
                if len({os.pread(file, 16 * KIB, offset) for file in pairs[seed % len(pairs)]}) > 1:
                    raise WrongBytes(f"{mover.name} read other bytes than were saved")
            started, reads = time.monotonic(), 4 * sample.files
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(read, range(reads)))
            seconds, peak = time.monotonic() - started, mount.peak_bytes()
        return {"MiB": (peak - idle) / MIB, "idle MiB": idle / MIB,
                "reads a second": reads / seconds}

    results = _beside_rclone(plan, trial)
    yield Target("at most", _BUDGET_BYTES / MIB, "{:.0f} MiB").judge(
        f"random reads over {sample}, all open: growth of the daemon", results["railyard"]["MiB"],
        "; ".join(f"{name} " + ", ".join(f"{value:.0f} {unit}" for unit, value in readings.items())
                  for name, readings in results.items()))


def mount_commits(plan: Plan) -> Iterator[Row]:
    """Files of 4 KiB that are written and closed in a second, from one mount and from sixteen."""
    need_mounts(plan.railyard)

    def trial(mounts: int, writers: int, are_apart: bool, mover: Mover) -> Readings:
        with local_minio(MEMORY) as server:
            with ExitStack() as stack:
                folders = [stack.enter_context(mounted(mover, (server.url,))).folder
                           for _ in range(mounts)] * writers
                if are_apart:
                    folders = [folder / str(number) for number, folder in enumerate(folders)]
                    for folder in folders:
                        folder.mkdir()
                started = time.monotonic()
                counts = write_until(folders, started + _SECONDS * plan.scale)
                seconds = time.monotonic() - started
            with mounted(mover, (server.url,)) as mount:
                sizes = [path.stat().st_size
                         for path in mount.folder.glob("*/*" if are_apart else "*")]
        if sizes != [4 * KIB] * sum(counts):
            raise WrongBytes(f"{mover.name} closed {sum(counts)} files, and kept {len(sizes)}")
        return {"closes": sum(counts) / seconds, "least share": min(counts) / sum(counts)}

    for mounts, writers, are_apart in ((1, 16, True), (1, 1, False), (1, 16, False),
                                       (16, 1, False)):
        results = _beside_rclone(plan, partial(trial, mounts, writers, are_apart))
        rates = {name: readings["closes"] for name, readings in results.items()}
        figure = f"closes a second, {mounts} x {writers} mounts and writers"
        if are_apart and "rclone" in rates:
            yield Target("at least", 1, "{:.2f}x rclone").judge(
                f"{figure}, each in its own folder", rates["railyard"] / rates["rclone"],
                listing(rates, "{:.0f}"))
        else:
            yield Row(figure + ", each in its own folder" * are_apart, listing(rates, "{:.0f}"),
                      f"{rates['railyard']:.0f}", "none is lost", "pass")
    shares = {name: readings["least share"] for name, readings in results.items()}
    yield Target("at least", 0.5 / 16, "{:.1%}").judge(
        "the slowest of sixteen mounts: share of the closes", shares["railyard"],
        listing(shares, "{:.1%}"))


def write_until(folders: Sequence[Path], end: float) -> list[int]:
    """One thread for each folder writes new files of 4 KiB. Gives how many each has closed."""
    def write(writer: int) -> int:
        count = 0
        while time.monotonic() < end:
            (folders[writer] / f"{writer}-{count}").write_bytes(os.urandom(4 * KIB))
            count += 1
        return count
    with ThreadPoolExecutor(len(folders)) as threads:
        return list(threads.map(write, range(len(folders))))


def _beside_rclone(plan: Plan, trial: Callable[[Mover], Readings]) -> dict[str, Readings]:
    peers = [Rclone()] if plan.with_peers and shutil.which("rclone") else []
    movers: list[Mover] = [plan.railyard, *peers]
    return plan.medians({mover.name: partial(trial, mover) for mover in movers})
