"""What librailyard_il.so gains and costs, and one shared file through MPI-IO."""

import shutil
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.cluster import CHECKPOINT, Leg, fresh_lab, one_link
from bench.figures.crew import judge_shared
from bench.movers import DIRECTIONS, REMOTE, environment
from bench.plan import MEMORY, CannotRun, Plan, Readings, scratch, written
from bench.process import Command, CommandFailed
from bench.report import Row, Target, listing
from bench.sample import MIB
from lab.job import OPEN_MPI
from lab.testbed import RAILS

_STARTS = 200


def interception(plan: Plan) -> Iterator[Row]:
    """dd bs=16k into a container in tmpfs, and starting a program, with and without it."""
    sample = CHECKPOINT.scaled(plan.scale)
    ways = {"with": {**environment(), "LD_PRELOAD": str(plan.built("lib/librailyard_il.so"))},
            "without": environment()}

    def trial(source: Path, variables: dict[str, str]) -> Readings:
        with _mounted(plan) as folder:
            copy = sample.path(folder, 0)
            copy.parent.mkdir()
            dd = Command(["dd", f"if={sample.path(source, 0)}", f"of={copy}", "bs=16k"], variables)
            seconds = dd.run().seconds
            sample.check(folder)
        true = Command(["true"], variables)
        start = statistics.median(true.run().seconds for _ in range(_STARTS))
        return {"MB/s": sample.total_bytes / seconds / 1e6, "ms": start * 1e3}

    with written(sample, MEMORY, copies=3) as source:
        readings = plan.medians({way: partial(trial, source, ways[way]) for way in ways})
    speeds, starts = ({way: readings[way][unit] for way in ways} for unit in ("MB/s", "ms"))
    yield Target("at least", 1.5, "{:.2f}x").judge(
        f"dd bs=16k of {sample}, with interception", speeds["with"] / speeds["without"],
        listing(speeds, "{:.0f} MB/s"))
    yield Target("under", 5, "{:.2f} ms").judge(
        "time that interception adds to starting a program", starts["with"] - starts["without"],
        listing(starts, "{:.2f} ms"))


def mpi_io(plan: Plan) -> Iterator[Row]:
    """Four ranks, with one rail each, write one file in turns of 1 MiB, and read it back."""
    sample = CHECKPOINT.scaled(plan.scale)
    library, driver = plan.built("lib/librailyard_mpiio.so"), plan.built("bin/mpiio_driver")
    links = one_link()
    name, turns = f"railyard:s3://{REMOTE}/out.dat", f"{MIB} {sample.total_bytes // len(RAILS)} 1"
    scripts = {"save": f"open {name} wc write at_all {turns} close",
               "restore": f"rotate open {name} r read at_all {turns} close"}

    def trial() -> Readings:
        readings: Readings = {}
        with fresh_lab() as (lab, counters):
            for direction in DIRECTIONS:
                ranks = [word for rail in RAILS for word in (
                    ":", "-n", "1", "env", f"LD_PRELOAD={library}", f"RAILYARD_RAILS={rail}",
                    f"RAILYARD_NODE={rail}", str(driver), *scripts[direction].split())]
                leg = Leg(lab, counters, direction, Command(
                    ["mpirun", *ranks[1:]], {**environment(), **lab.environment, **OPEN_MPI}))
                link, seconds = links[direction], _seconds_in_mpi(leg.command)
                readings[direction] = sample.total_bytes / seconds / (4 * link.bytes_per_second)
                readings[f"{direction} bytes"] = leg.carried() / link.framing / sample.total_bytes
        return readings

    readings = plan.alone(trial)
    for direction, verb in zip(DIRECTIONS, ("write", "read")):
        what = f"{verb} {sample} through MPI-IO, four ranks with a rail each"
        yield from judge_shared(what, 0.75, links[direction], readings[direction],
                                readings[f"{direction} bytes"])


@contextmanager
def _mounted(plan: Plan) -> Iterator[Path]:
    if not shutil.which("fusermount3"):
        raise CannotRun("needs fusermount3")
    with scratch(MEMORY) as home:
        variables = {**environment(), "HOME": str(home), "TMPDIR": str(home)}
        folder = home / "mount"
        Command([str(plan.program), "mount", str(home / "box"), str(folder)], variables).run()
        try:
            yield folder
        finally:
            Command([str(plan.program), "unmount", str(folder)], variables).run()


def _seconds_in_mpi(job: Command) -> float:
    """From the start of the open to the end of the close, less making and checking data."""
    done = subprocess.run(job.words, env=job.environment, capture_output=True, text=True)
    calls = [line.split() for line in done.stdout.splitlines()]
    if done.returncode != 0 or any(call[1:2] != ["ok"] for call in calls):
        raise CommandFailed(f"mpirun gave {done.returncode}: {done.stdout} {done.stderr[-2000:]}")
    return sum(float(seconds) for _, _, seconds in calls)
