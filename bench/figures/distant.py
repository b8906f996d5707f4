"""The mount, the reader, a checkpoint's flush and a crew, with a store that is 30 ms away."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.cluster import CHECKPOINT
from bench.figures.checkpoints import load_step, scr_job
from bench.mounts import mounted, need_mounts
from bench.movers import DIRECTIONS, REMOTE, environment
from bench.plan import MEMORY, CannotRun, Plan, Readings, scratch, written
from bench.process import Command
from bench.ram_store import DISTANT_SLOW, RailyardClient, pointed_at, round_trip
from bench.report import Row, Target
from bench.sample import MIB, Sample
from lab.gateway import RamGateway

_CONTAINER = f"s3://{REMOTE}"
_READER = Path(__file__).parents[1] / "read_container.py"
_WORKERS = 16

# Measures one way, on an empty store. Its readings have the keys of those of `round_trip`.
_Way = Callable[[Plan, RamGateway, Sample, Path], Readings]


def distant_ways(plan: Plan) -> Iterator[Row]:
    """The mount, a checkpoint's flush and the reader, against save and restore, at 30 ms."""
    yield from _against_commands(plan, CHECKPOINT.scaled(plan.scale),
                                 {"the mount": _mount, "a checkpoint's flush": _flush})
    yield from _against_commands(plan, Sample(128, 4 * MIB).scaled(plan.scale),
                                 {"the reader": _reader})


def distant_crew(plan: Plan) -> Iterator[Row]:
    """Sixteen workers save 16 MiB, at 30 ms."""
    sample = Sample(1, 16 * MIB).scaled(plan.scale)

    def trial(gateway: RamGateway, source: Path) -> Readings:
        gateway.clear()
        gateway.take_counters()
        save = plan.railyard.command("save", source, (gateway.url,))
        launched = time.monotonic()
        with ExitStack() as running:
            workers = [running.enter_context(pointed_at(
                gateway, *save.words, "--collective", f"--rank={rank}", f"--size={_WORKERS}",
                f"--node=node{rank}").start()) for rank in range(_WORKERS)]
            for worker in workers:
                worker.finish()
            seconds = time.monotonic() - launched
        counters = gateway.take_counters()
        _check_stored(plan, gateway, sample)
        return {"seconds": seconds, "requests": counters.requests,
                "in sequence": counters.in_sequence}

    with written(sample, MEMORY, copies=3) as source, DISTANT_SLOW.start(plan, sample) as gateway:
        readings = plan.alone(partial(trial, gateway, source))
    yield Target("at most", 2, "{:.2f} s").judge(
        f"save {sample} by {_WORKERS} workers, {DISTANT_SLOW.label}", readings["seconds"],
        f"{readings['requests']:.0f} requests, {readings['in sequence']:.0f} in sequence")


def _against_commands(plan: Plan, sample: Sample, ways: dict[str, _Way]) -> Iterator[Row]:
    missing: dict[str, str] = {}

    def trial(name: str) -> Readings:
        gateway.clear()
        try:
            return ways[name](plan, gateway, sample, source)
        except CannotRun as reason:
            missing[name] = str(reason)
            return {}

    with written(sample, MEMORY, copies=4) as source, DISTANT_SLOW.start(plan, sample) as gateway:
        commands = partial(round_trip, RailyardClient(plan.railyard), DIRECTIONS, gateway, sample,
                           source)
        results = plan.medians(
            {"commands": commands, **{name: partial(trial, name) for name in ways}})
    for name in ways:
        if name in missing:
            yield Row(f"{name}, {DISTANT_SLOW.label}", missing[name], "", "", "not run")
        for direction, verb in zip(DIRECTIONS, ("write", "read")):
            if (speed := f"{direction} GB/s") in results[name]:
                yield Target("at least", 0.8, f"{{:.0%}} of {direction}").judge(
                    f"{verb} {sample} by {name}, {DISTANT_SLOW.label}",
                    results[name][speed] / results["commands"][speed],
                    f"{_summary(results[name], direction)}; "
                    f"{direction} {_summary(results['commands'], direction)}")


def _summary(readings: Readings, direction: str) -> str:
    return (f"{readings[f'{direction} GB/s']:.3f} GB/s, {readings[f'{direction} requests']:.0f} "
            f"requests, {readings[f'{direction} in sequence']:.0f} in sequence")


def _mount(plan: Plan, gateway: RamGateway, sample: Sample, source: Path) -> Readings:
    need_mounts(plan.railyard)

    def dd(direction: str, read: Path, write: Path) -> Readings:
        gateway.take_counters()
        usage = Command(["dd", f"if={read}", f"of={write}", "bs=1M"], environment()).run()
        return _readings(direction, usage.seconds, gateway, sample)

    with scratch(MEMORY) as back:
        sample.path(back, 0).parent.mkdir()
        with mounted(plan.railyard, (gateway.url,)) as mount:
            readings = dd("save", sample.path(source, 0), mount.folder / "file")
        with mounted(plan.railyard, (gateway.url,)) as mount:
            readings |= dd("restore", mount.folder / "file", sample.path(back, 0))
        sample.check(back)
    return readings


def _flush(plan: Plan, gateway: RamGateway, sample: Sample, source: Path) -> Readings:
    with scr_job(plan) as job:
        job = job.on("a").with_env(
            **gateway.environment, RAILYARD_CONTAINER=_CONTAINER, SCR_COPY_TYPE="SINGLE",
            SCR_FLUSH="1", SCR_FLUSH_ASYNC="0")
        gateway.take_counters()
        outcome = job.succeed(load_step(sample, source, 0), "start c 1",
                              f"write {sample.path(Path(), 0)}", "clock complete clock")
    before, after = map(float, outcome.answers("clock"))
    readings = _readings("save", after - before, gateway, sample)
    _check_stored(plan, gateway, sample)
    return readings


def _reader(plan: Plan, gateway: RamGateway, sample: Sample, source: Path) -> Readings:
    packages = plan.built("python")
    plan.railyard.command("save", source, (gateway.url,)).run()
    names = [sample.path(Path(), index) for index in range(sample.files)]
    with scratch(MEMORY) as back:
        gateway.take_counters()
        with pointed_at(gateway, "env", f"PYTHONPATH={packages}", sys.executable, _READER,
                        _CONTAINER, back, *names).start() as process:
            process.finish()
            seconds = float(process.output().split()[-1])
        sample.check(back)
    return _readings("restore", seconds, gateway, sample)


def _readings(direction: str, seconds: float, gateway: RamGateway, sample: Sample) -> Readings:
    counters = gateway.take_counters()
    return {f"{direction} GB/s": sample.total_bytes / seconds / 1e9,
            f"{direction} requests": counters.requests,
            f"{direction} in sequence": counters.in_sequence}


def _check_stored(plan: Plan, gateway: RamGateway, sample: Sample) -> None:
    with scratch(MEMORY) as restored:
        plan.railyard.command("restore", restored, (gateway.url,)).run()
        sample.check(restored)
