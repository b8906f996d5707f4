"""Measures Railyard's figures, and prints them as a Markdown table.

The status is 1 if a figure missed its target, failed or could not be run.
"""

import argparse
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.figures import (
    checkpoints, client, commits, crew, datasets, distant, faults, folders, incremental,
    interception, mounts, pools, pytorch, shares, speed, throughput, training, waste, ways_in)
from bench.figures.soak import soak
from bench.plan import CannotRun, Plan
from bench.process import CommandFailed
from bench.report import Row, markdown
from bench.sample import WrongBytes
from lab.gateway import GatewayFailed
from lab.job import JobFailed

BUILD = Path(__file__).resolve().parents[1] / "build"

FIGURES: dict[str, Callable[[Plan], Iterator[Row]]] = {
    figure.__name__.replace("_", "-"): figure for figure in (
        throughput.near, throughput.near_tls, throughput.distant_slow, throughput.distant_fast,
        distant.distant_ways, distant.distant_crew, crew.scheduling, waste.one_gateway,
        speed.speed, client.cpu, client.small_files, folders.folder_small, folders.folder_large,
        client.memory_large, client.memory_many, waste.resume, faults.silent, speed.slow_rail,
        speed.slow_gateway, faults.heal, speed.pairs, shares.shares, waste.duplicates,
        waste.store_pause, waste.resume_small, crew.crew, crew.crew_small, crew.takeover,
        crew.crew_scale, checkpoints.checkpoint, checkpoints.scavenge, checkpoints.crashes,
        pytorch.pytorch, pytorch.pytorch_gpu,
        pools.packed, pools.millions, pools.many_versions, pools.striped, pools.erasure,
        interception.interception, interception.mpi_io, ways_in.ways_in, ways_in.hdf5_kills,
        mounts.mount_speed, mounts.mount_memory, mounts.mount_commits,
        commits.round_trips, commits.writers, commits.log_size, incremental.incremental,
        training.train, training.python_reader, datasets.zarr, datasets.parquet, datasets.dataset,
        soak)
}


def parse_arguments() -> tuple[list[str], Plan]:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter,
        epilog="figures:\n" + "\n".join(f"  {name:14}{f.__doc__}" for name, f in FIGURES.items()))
    parser.add_argument("names", nargs="*", metavar="NAME", help="figures to measure (all)")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of (3)")
    parser.add_argument("--no-peers", action="store_true",
                        help="skip s5cmd, rclone, the AWS CRT and cp")
    parser.add_argument("--scale", type=float, default=1, help="multiply the amount of data (1)")
    parser.add_argument("--command", type=Path, default=BUILD / "release/bin/railyard",
                        help="the railyard to measure (the release build)")
    parser.add_argument("--disk", type=Path, default=BUILD, help="a folder on a disk (build/)")
    parser.add_argument("--seed", type=int, default=1, help="of the random choices (1)")
    given = parser.parse_intermixed_args()

    if unknown := [name for name in given.names if name not in FIGURES]:
        parser.error(f"no figure is called {unknown[0]}; there are {', '.join(FIGURES)}")
    if given.repeats < 1 or given.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    if not given.command.is_file():
        parser.error(f"{given.command} does not exist; build it, or give --command")
    if not given.disk.is_dir():
        parser.error(f"{given.disk} is not a folder; make it, or give --disk")
    return given.names or list(FIGURES), Plan(
        given.command.resolve(), given.repeats, not given.no_peers, given.scale,
        given.disk.resolve(), given.seed)


def measure(name: str, plan: Plan) -> list[Row]:
    print(name, file=sys.stderr)
    try:
        return list(FIGURES[name](plan))
    except CannotRun as reason:
        return [Row(name, str(reason), "", "", "not run")]
    except (CommandFailed, GatewayFailed, JobFailed, WrongBytes) as failure:
        print(f"  {failure}", file=sys.stderr)
        return [Row(name, "", "", "", "failed")]


def main() -> int:
    names, plan = parse_arguments()
    # Unwind, so that the servers stop and the scratch data goes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows = [row for name in names for row in measure(name, plan)]
    print(markdown(rows))
    print(f"\nRuns per median: {plan.repeats}. {len(os.sched_getaffinity(0))} cores, "
          f"{platform.machine()}, Linux {platform.release()}.")
    return 0 if all(row.verdict in ("pass", "no peer") for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
