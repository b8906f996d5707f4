"""Bytes that cross the network more than once, by the kernel's counters."""

from collections.abc import Callable, Iterator

from bench.cluster import CHECKPOINT, Leg, one_link, round_trip
from bench.movers import DIRECTIONS
from bench.plan import Plan
from bench.report import Row, Target
from bench.sample import Sample


def duplicates(plan: Plan) -> Iterator[Row]:
    """Bytes sent twice when nothing is wrong."""
    sample = CHECKPOINT.scaled(plan.scale)
    for direction, ratio in _traffic(plan, sample, lambda leg: None):
        yield Target("under", 0.02, "{:.2%}").judge(
            f"{direction} {sample}, duplicates with no fault", ratio - 1,
            "bytes on the rails beyond the data and the framing that curl needs")


def resume(plan: Plan) -> Iterator[Row]:
    """kill -9 at 60%, then the same command."""
    sample = CHECKPOINT.scaled(plan.scale)

    def kill_midway(leg: Leg) -> None:
        with leg.command.start() as process:
            leg.wait_for_bytes(process, 0.6 * sample.total_bytes)

    for direction, ratio in _traffic(plan, sample, kill_midway):
        yield Target("at most", 1.25, "{:.2f}x").judge(
            f"{direction} {sample}, killed at 60% and run again", ratio,
            "bytes on the rails in both runs, over the data")


def _traffic(plan: Plan, sample: Sample,
             first: Callable[[Leg], None]) -> Iterator[tuple[str, float]]:
    links = one_link()

    def ratio(leg: Leg) -> float:
        first(leg)
        leg.command.run()
        return leg.carried() / links[leg.direction].framing / sample.total_bytes

    ratios = plan.alone(lambda: round_trip(plan.railyard, sample, ratio))
    return ((direction, ratios[direction]) for direction in DIRECTIONS)
