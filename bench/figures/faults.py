"""What it costs when links go silent in mid-transfer, and how soon they are used again."""

import math
import time
from collections.abc import Iterator

from bench.cluster import CHECKPOINT, Leg, one_link, round_trip
from bench.movers import DIRECTIONS
from bench.plan import Plan
from bench.report import Row, Target
from bench.sample import GIB, MIB, Sample


def silent(plan: Plan) -> Iterator[Row]:
    """A rail and a gateway go silent at 40%."""
    sample = CHECKPOINT.scaled(plan.scale)
    links = one_link()

    def seconds_lost(leg: Leg) -> float:
        link = links[leg.direction]
        with leg.command.start() as process:
            leg.wait_for_bytes(process, 0.4 * sample.total_bytes)
            leg.lab.blackhole("rail1")
            before = leg.carried() / link.framing
            leg.lab.blackhole("gw2")
            allowed = (before / 4 + (sample.total_bytes - before) / 3) / link.bytes_per_second
            return process.finish().seconds - allowed

    lost = plan.alone(lambda: round_trip(plan.railyard, sample, seconds_lost))
    for direction in DIRECTIONS:
        yield Target("at most", 0.5, "{:.2f} s").judge(
            f"{direction} {sample}, a rail and a gateway go silent", lost[direction],
            "time beyond what four links, then three, allow")


def heal(plan: Plan) -> Iterator[Row]:
    """A rail is silent from 10% to 45%, then heals."""
    # Never scaled: the outage lasts 5 s, and the transfer must outlast it by more than the target.
    sample = Sample(1, GIB)

    def seconds_idle(leg: Leg) -> float:
        with leg.command.start() as process:
            leg.wait_for_bytes(process, 0.10 * sample.total_bytes)
            leg.lab.blackhole("rail1")
            leg.wait_for_bytes(process, 0.45 * sample.total_bytes)
            leg.lab.heal("rail1")
            healed, before = time.monotonic(), leg.carried(("rail1",))
            # More than probes, or the retransmissions of an abandoned connection, would carry.
            used = process.wait_until(lambda: leg.carried(("rail1",)) > before + 2 * MIB)
            idle = time.monotonic() - healed if used else math.inf
            process.finish()
            return idle

    idle = plan.alone(lambda: round_trip(plan.railyard, sample, seconds_idle))
    for direction in DIRECTIONS:
        yield Target("at most", 3, "{:.2f} s").judge(
            f"{direction} {sample}, a silent rail heals", idle[direction],
            "time until it has carried 2 MiB")
