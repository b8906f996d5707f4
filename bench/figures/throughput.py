"""What one process gets from a store that is faster than it is, near or distant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from bench.plan import MEMORY, Plan, Readings, written
from bench.ram_store import (
    DISTANT_FAST, DISTANT_SLOW, NEAR, NEAR_TLS, Best, Operation, RamStore, best_of_each, clients,
    round_trip)
from bench.report import Relation, Row, Target, listing
from bench.sample import GIB, Sample

_PEAK_MEMORY = Target("under", 256, "{:.0f} MiB")


@dataclass(frozen=True)
class Goal:
    operation: Operation
    share_of_bare: float | None = None
    cpu_over_s5cmd: float | None = None
    faster_than: tuple[str, ...] = ()


def near(plan: Plan) -> Iterator[Row]:
    """1 GiB and a store with no delay, against bare sockets."""
    return _measure(plan, NEAR, GIB, [Goal("save", 0.5, cpu_over_s5cmd=0.3),
                                      Goal("restore", 0.8, cpu_over_s5cmd=1), Goal("verify", 0.5)])


def near_tls(plan: Plan) -> Iterator[Row]:
    """The same, with TLS for every client."""
    return _measure(plan, NEAR_TLS, GIB,
                    [Goal("save", 0.5), Goal("restore", 0.8), Goal("verify", 0.5)])


def distant_slow(plan: Plan) -> Iterator[Row]:
    """2 GiB at 30 ms and 10 MB/s a connection, against 64 bare sockets."""
    return _measure(plan, DISTANT_SLOW, 2 * GIB, [Goal("save", 0.8), Goal("restore", 0.8)])


def distant_fast(plan: Plan) -> Iterator[Row]:
    """2 GiB at 30 ms and 90 MB/s a connection, against s5cmd and the AWS CRT."""
    peers = ("s5cmd", "CRT")
    return _measure(plan, DISTANT_FAST, 2 * GIB,
                    [Goal("save", faster_than=peers), Goal("restore", faster_than=peers)])


def _measure(plan: Plan, store: RamStore, size_bytes: int, goals: Sequence[Goal]) -> Iterator[Row]:
    sample = Sample(1, size_bytes).scaled(plan.scale)
    operations = [goal.operation for goal in goals]
    with written(sample, MEMORY, copies=3) as source, store.start(plan, sample) as gateway:
        results = plan.medians({
            client.name: partial(round_trip, client, operations, gateway, sample, source)
            for client in clients(plan, store, sample)})
    for goal in goals:
        yield from judge(f"{goal.operation} {sample}, {store.label}", goal, results)


def judge(what: str, goal: Goal, results: Mapping[str, Readings]) -> Iterator[Row]:
    """The rows of one operation, from the readings of each client."""
    best = best_of_each(results, goal.operation)
    ours = best["railyard"].readings

    def over(program: str, unit: str) -> float | None:
        return ours[unit] / best[program].readings[unit] if program in best else None

    speeds = listing({run.name: run.readings["GB/s"] for run in best.values()}, "{:.2f} GB/s")
    yield _row(f"{what}: speed", over("bare", "GB/s"), speeds, "at least", goal.share_of_bare,
               "{:.0%} of bare")
    for peer in goal.faster_than:
        speed = over(peer, "GB/s")
        yield Target("under", 1, f"{{:.2f}}x {peer}").judge(
            f"{what}: time, over {peer}'s", None if speed is None else 1 / speed,
            best[peer].name if peer in best else "")
    yield _row(f"{what}: CPU for a GiB", over("s5cmd", "CPU s/GiB"),
               _each(best, "CPU s/GiB", "{:.2f} s"), "at most", goal.cpu_over_s5cmd,
               "{:.2f}x s5cmd")
    yield _PEAK_MEMORY.judge(f"{what}: peak memory", ours["MiB"], _each(best, "MiB", "{:.0f} MiB"))
    for unit, title in (("requests", "requests"), ("in sequence", "requests in sequence")):
        yield Row(f"{what}: {title}", _each(best, unit, "{:.0f}"), f"{ours[unit]:.0f}", "",
                  "no peer")


def _row(what: str, result: float | None, measured: str, relation: Relation, bound: float | None,
         template: str) -> Row:
    """With no bound, the result is only shown."""
    if bound is not None:
        return Target(relation, bound, template).judge(what, result, measured)
    return Row(what, measured, "" if result is None else template.format(result), "", "no peer")


def _each(best: Mapping[str, Best], unit: str, template: str) -> str:
    return listing({program: run.readings[unit] for program, run in best.items()}, template)
