"""Bytes that cross the network more than once, by the kernel's counters."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from bench.cluster import CHECKPOINT, SHARDED_CHECKPOINT, Leg, one_link, round_trip
from bench.movers import DIRECTIONS
from bench.plan import Plan, Readings
from bench.report import Row, Target
from bench.sample import MIB, Sample


def duplicates(plan: Plan) -> Iterator[Row]:
    """Bytes sent twice when nothing is wrong."""
    sample = CHECKPOINT.scaled(plan.scale)
    for direction, ratio in _traffic(plan, sample, lambda leg: leg.command.run()):
        yield Target("under", 0.02, "{:.2%}").judge(
            f"{direction} {sample}, duplicates with no fault", ratio - 1,
            "bytes on the rails beyond the data and the framing that curl needs")


def one_gateway(plan: Plan) -> Iterator[Row]:
    """Four rails share one gateway's link, which is busy but sound."""
    sample = Sample(1, 256 * MIB).scaled(plan.scale)
    links = one_link()

    def trial() -> Readings:
        notices: Readings = {}

        def volume(leg: Leg) -> float:
            variables = {**leg.command.environment, "S3_ENDPOINT_URIS": leg.lab.endpoints[0]}
            with replace(leg.command, environment=variables).start() as process:
                process.finish()
                notices[f"{leg.direction} sick"] = process.output().count(" is sick ")
            return leg.carried() / links[leg.direction].framing / sample.total_bytes

        return round_trip(plan.railyard, sample, volume) | notices

    readings = plan.alone(trial)
    for direction in DIRECTIONS:
        what = f"{direction} {sample}, four rails and one gateway"
        yield Target("at most", 1.05, "{:.3f}x").judge(
            what, readings[direction], "bytes on the rails, over the data")
        yield Target("at most", 0, "{:.0f}").judge(
            what, readings[f"{direction} sick"], "notices that an endpoint, rail or path is sick")


def store_pause(plan: Plan) -> Iterator[Row]:
    """Bytes sent twice when the store answers nothing for 2 s."""
    sample = CHECKPOINT.scaled(plan.scale)

    def run_with_a_pause(leg: Leg) -> None:
        with leg.command.start() as process:
            leg.wait_for_bytes(process, 0.4 * sample.total_bytes)
            leg.lab.control("store", "pause")
            time.sleep(2)
            leg.lab.control("store", "resume")
            process.finish()

    for direction, ratio in _traffic(plan, sample, run_with_a_pause):
        yield Target("at most", 1.1, "{:.2f}x").judge(
            f"{direction} {sample}, the store pauses for 2 s", ratio,
            "bytes on the rails, over the data")


def resume(plan: Plan) -> Iterator[Row]:
    """kill -9 at 60%, then the same command."""
    return _resumed(plan, CHECKPOINT.scaled(plan.scale))


def resume_small(plan: Plan) -> Iterator[Row]:
    """The same, with 1,000 files of 200 KiB."""
    return _resumed(plan, SHARDED_CHECKPOINT.scaled(plan.scale))


def _resumed(plan: Plan, sample: Sample) -> Iterator[Row]:
    def kill_midway(leg: Leg) -> None:
        with leg.command.start() as process:
            leg.wait_for_bytes(process, 0.6 * sample.total_bytes)
        leg.command.run()

    for direction, ratio in _traffic(plan, sample, kill_midway):
        yield Target("at most", 1.25, "{:.2f}x").judge(
            f"{direction} {sample}, killed at 60% and run again", ratio,
            "bytes on the rails in both runs, over the data")


def _traffic(plan: Plan, sample: Sample,
             run: Callable[[Leg], object]) -> Iterator[tuple[str, float]]:
    links = one_link()

    def ratio(leg: Leg) -> float:
        run(leg)
        return leg.carried() / links[leg.direction].framing / sample.total_bytes

    ratios = plan.alone(lambda: round_trip(plan.railyard, sample, ratio))
    return ((direction, ratios[direction]) for direction in DIRECTIONS)
