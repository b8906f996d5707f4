"""How much of the lab's links a transfer uses, when they are sound, slow or partly unreachable."""

import itertools
from collections.abc import Callable, Iterator

from bench.cluster import CHECKPOINT, Leg, one_link, round_trip
from bench.movers import DIRECTIONS, Mover
from bench.plan import Plan, Readings
from bench.report import Row, Target, listing
from lab.testbed import GATEWAYS, RAILS, Lab


def speed(plan: Plan) -> Iterator[Row]:
    """One large file over four rails and four gateways."""
    return _share_of_links(plan, "four sound links", 4, 0.96, lambda lab: None, peers=True)


def slow_rail(plan: Plan) -> Iterator[Row]:
    """One rail at a tenth of its speed."""
    return _share_of_links(plan, "a slow rail", 3.1, 0.90,
                           lambda lab: lab.rate("rail1", lab.mbit // 10))


def slow_gateway(plan: Plan) -> Iterator[Row]:
    """One gateway at a tenth of its speed."""
    return _share_of_links(plan, "a slow gateway", 3.1, 0.90,
                           lambda lab: lab.rate("gw2", lab.mbit // 10))


def pairs(plan: Plan) -> Iterator[Row]:
    """Each rail reaches only one gateway; the other 12 paths are silent."""
    def silence(lab: Lab) -> None:
        # Not rail N with gateway N, which a client would try first by luck.
        alive = set(zip(RAILS, ("gw2", "gw0", "gw3", "gw1")))
        for pair in set(itertools.product(RAILS, GATEWAYS)) - alive:
            lab.blackhole(*pair)

    return _share_of_links(plan, "12 of 16 paths silent", 4, 0.85, silence)


def _share_of_links(plan: Plan, condition: str, links: float, share: float,
                    prepare: Callable[[Lab], None], peers: bool = False) -> Iterator[Row]:
    sample = CHECKPOINT.scaled(plan.scale)
    link = one_link()

    def megabytes_per_second(leg: Leg) -> float:
        prepare(leg.lab)
        return sample.total_bytes / leg.command.run().seconds / 1e6

    def trial(mover: Mover = plan.railyard) -> Readings:
        return round_trip(mover, sample, megabytes_per_second)

    results = plan.beside_peers(trial) if peers else {"railyard": plan.alone(trial)}
    for direction in DIRECTIONS:
        limit = links * link[direction].bytes_per_second / 1e6
        shares = {name: speeds[direction] / limit for name, speeds in results.items()}
        yield Target("at least", share, "{:.1%}").judge(
            f"{direction} {sample}, {condition}", shares["railyard"],
            f"{listing(shares, '{:.1%}')} of {limit:.1f} MB/s ({links} x curl on one link)")
