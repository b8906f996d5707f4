"""One transfer that several workers share: its speed, the death of one, and its cost at scale."""

import math
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from bench.cluster import CHECKPOINT, SHARDED_CHECKPOINT, Leg, Link, one_link, round_trip
from bench.movers import DIRECTIONS, environment
from bench.plan import CannotRun, Plan, Readings
from bench.process import Command, CommandFailed, Process
from bench.report import Row, Target, listing
from lab.testbed import RAILS

_SIZES = (64, 512, 4096)
_SPEEDS = re.compile(r"^(.+): ([\d.]+) GB/s scheduled", re.M)
_RATES = re.compile(r"crew of (\d+): (\d+) requests a second in all")
_COSTS = re.compile(r"crew of (\d+): ([\d.]+) requests and ([\d.]+) bytes of bookkeeping a worker")


def crew(plan: Plan) -> Iterator[Row]:
    """Four workers, with one rail each, share one large file."""
    sample = CHECKPOINT.scaled(plan.scale)
    links = one_link()

    def trial() -> Readings:
        traffic: Readings = {}

        def share_of_links(leg: Leg) -> float:
            link = links[leg.direction]
            with four_workers(leg) as (workers, finish):
                seconds = finish(workers)
            traffic[f"{leg.direction} bytes"] = leg.carried() / link.framing / sample.total_bytes
            return sample.total_bytes / seconds / (4 * link.bytes_per_second)

        return round_trip(plan.railyard, sample, share_of_links) | traffic

    readings = plan.alone(trial)
    for direction in DIRECTIONS:
        what = f"{direction} {sample}, four workers with a rail each"
        yield from judge_shared(what, 0.90, links[direction], readings[direction],
                                readings[f"{direction} bytes"])


def crew_small(plan: Plan) -> Iterator[Row]:
    """The same workers share 1,000 files of 200 KiB."""
    sample = SHARDED_CHECKPOINT.scaled(plan.scale)
    links = one_link()

    def volume(leg: Leg) -> float:
        with four_workers(leg) as (workers, finish):
            finish(workers)
        return leg.carried() / links[leg.direction].framing / sample.total_bytes

    volumes = plan.alone(lambda: round_trip(plan.railyard, sample, volume))
    for direction in DIRECTIONS:
        yield Target("at most", 1.1, "{:.3f}x").judge(
            f"{direction} {sample}, four workers with a rail each", volumes[direction],
            "bytes on the rails, over the data")


def judge_shared(what: str, least: float, link: Link, share: float, volume: float) -> Iterator[Row]:
    """Four processes' share of four links, and their bytes over the data."""
    yield Target("at least", least, "{:.1%}").judge(
        what, share, f"share of {4 * link.bytes_per_second / 1e6:.1f} MB/s (4 x curl on one link)")
    yield Target("at most", 1.1, "{:.3f}x").judge(what, volume, "bytes on the rails, over the data")


def takeover(plan: Plan) -> Iterator[Row]:
    """The same, and rank 0 is killed at 50%."""
    sample = CHECKPOINT.scaled(plan.scale)
    links = one_link()

    # An upper bound on the wait: it also counts the start, the commit and what is sent again.
    def seconds_lost(leg: Leg) -> float:
        link = links[leg.direction]
        with four_workers(leg) as (workers, finish):
            leg.wait_for_bytes(workers[0], 0.5 * sample.total_bytes)
            workers[0].kill()
            before = leg.carried() / link.framing
            allowed = (before / 4 + (sample.total_bytes - before) / 3) / link.bytes_per_second
            return finish(workers[1:]) - allowed

    lost = plan.alone(lambda: round_trip(plan.railyard, sample, seconds_lost))
    for direction in DIRECTIONS:
        yield Target("at most", 5, "{:.2f} s").judge(
            f"{direction} {sample}, one of four workers is killed", lost[direction],
            "time beyond what four links, then three, allow")


def _simulate(plan: Plan, tests: str) -> str:
    """Runs unit tests that are too large for every test run, and returns what they print."""
    simulation = plan.program.with_name("unit_tests")
    if not simulation.is_file():
        raise CannotRun("needs unit_tests beside the command")
    run = subprocess.run(
        [simulation, f"--gtest_filter={tests}", "--gtest_also_run_disabled_tests"],
        env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if run.returncode != 0:
        raise CommandFailed(f"{simulation}: status {run.returncode}: {run.stdout[-2000:]}")
    return run.stdout


def scheduling(plan: Plan) -> Iterator[Row]:
    """What one process can schedule, with a store that moves no bytes."""
    speeds = plan.alone(lambda: {way: float(speed) for way, speed
                                 in _SPEEDS.findall(_simulate(plan, "Scheduling.*"))})
    for way, store in (("alone", "no delay"), ("in a crew", "1 ms a request")):
        yield Target("at least", 50, "{:.0f} GB/s").judge(
            f"schedule 256 GiB, {way}", speeds[way], f"a store in the process, with {store}")


def crew_scale(plan: Plan) -> Iterator[Row]:
    """A worker's bookkeeping in simulated crews of 64, 512 and 4,096."""
    output = _simulate(plan, "CrewScale.*")
    costs = {int(size): (float(requests), float(volume))
             for size, requests, volume in _COSTS.findall(output)}
    if not costs.keys() >= set(_SIZES):
        raise CommandFailed(f"the simulation left out a size: {output[-2000:]}")

    smallest, *larger = _SIZES
    for column, what in enumerate(("store requests", "bytes of bookkeeping")):
        measured = listing({f"crew of {size:,}:": costs[size][column] for size in _SIZES},
                           "{:,.0f}")
        for size in larger:
            yield Target("at most", math.log(size, smallest), "{:.2f}x").judge(
                f"a worker's {what}, from a crew of {smallest} to one of {size:,}",
                costs[size][column] / costs[smallest][column], measured)
    for size, rate in _RATES.findall(output):
        yield Target("under", 2000, "{:,.0f}").judge(
            f"bookkeeping requests of a crew of {int(size):,}", float(rate),
            "in a second, while all workers are sending")


@contextmanager
def four_workers(leg: Leg, collective: bool = True
                 ) -> Iterator[tuple[list[Process], Callable[[list[Process]], float]]]:
    """The workers, and a function that waits for some of them and gives the time since launch."""
    def finish(survivors: list[Process]) -> float:
        for worker in survivors:
            worker.finish()
        return time.monotonic() - launched

    launched = time.monotonic()
    with ExitStack() as running:
        yield [running.enter_context(_worker(leg, rank, collective).start())
               for rank in range(4)], finish


def _worker(leg: Leg, rank: int, collective: bool) -> Command:
    ranking = ["--collective", f"--rank={rank}", "--size=4"] if collective else []
    return Command([*leg.command.words, *ranking, f"--node=node{rank}", f"--rails={RAILS[rank]}"],
                   leg.command.environment)
