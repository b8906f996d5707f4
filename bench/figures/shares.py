"""How evenly a transfer uses sound links, and what it says of them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import mean

from bench.cluster import CHECKPOINT, Leg, round_trip
from bench.movers import DIRECTIONS
from bench.plan import Plan, Readings
from bench.report import Row, Target, listing
from bench.sample import Sample
from lab.testbed import GATEWAYS, RAILS

_STRATEGIES = ("adaptive", "round_robin", "least_connections")


def shares(plan: Plan) -> Iterator[Row]:
    """The share of each rail and gateway, by each strategy, with no fault."""
    sample = CHECKPOINT.scaled(plan.scale)
    results = plan.medians({name: partial(_trial, plan, sample, name) for name in _STRATEGIES})
    for direction in DIRECTIONS:
        for key, worst, target in (
                ("least-used link, over an even share", min, Target("at least", 0.5, "{:.2f}x")),
                ("error of a rail's reported bytes", max, Target("at most", 0.1, "{:.1%}")),
                ("notices of health", max, Target("at most", 0, "{:.0f}"))):
            values = {name: readings[f"{direction} {key}"] for name, readings in results.items()}
            yield target.judge(f"{direction} {sample}, {key}", worst(values.values()),
                               listing(values, target.template))


def _trial(plan: Plan, sample: Sample, strategy: str) -> Readings:
    readings: Readings = {}

    def measure(leg: Leg) -> float:
        before = leg.lab.all_bytes()
        words = [*leg.command.words, "--json", f"--strategy={strategy}"]
        with replace(leg.command, words=words).start() as process:
            seconds = process.finish().seconds
            *notices, report = process.output().splitlines()
        carried = {link: count - before[link] for link, count in leg.lab.all_bytes().items()}
        reported = {rail["name"]: rail["bytes"] for rail in json.loads(report)["rails"]}
        readings.update({
            f"{leg.direction} least-used link, over an even share":
                min(carried[link] / mean(carried[peer] for peer in links)
                    for links in (RAILS, GATEWAYS) for link in links),
            f"{leg.direction} error of a rail's reported bytes":
                max(abs(reported.get(rail, 0) / carried[rail] - 1) for rail in RAILS),
            f"{leg.direction} notices of health": len(notices)})
        return seconds

    round_trip(plan.railyard, sample, measure)
    return readings
