"""Long use under kills and link faults, on three servers side by side."""

import multiprocessing
import shutil
import signal
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from bench.mounts import need_mounts
from bench.plan import CannotRun, Plan
from bench.process import CommandFailed
from bench.report import Row, Target
from bench.sample import MIB
from bench.soak.files import Editor
from bench.soak.links import disturb
from bench.soak.site import FAILED, LOST, WRONG, Site, Tally
from bench.soak.versions import Versions
from lab import testbed

_SECONDS = 20 * 60
_LINK_MBIT = 30
_PROGRAMS = {"ceph": "radosgw", "minio": "minio", "seaweedfs": "weed"}
_ACTORS: dict[str, Callable[[Site], None]] = {
    "links": disturb,
    "versions": lambda site: Versions(site).run(),
    "files": lambda site: Editor(site).run(),
}


def _act(actor: str, site: Site) -> Tally:
    try:
        _ACTORS[actor](site)
    except (CommandFailed, OSError) as failure:
        site.fault(FAILED, f"it cannot go on: {failure}")
    return site.tally


def early_and_late(samples: list[int]) -> tuple[float, float]:
    """The medians of the second quarter and of the last. The first is for caches to fill."""
    quarter = len(samples) // 4
    return statistics.median(samples[quarter:2 * quarter]), statistics.median(samples[-quarter:])


def _judge(store: str, tallies: dict[str, Tally]) -> Iterator[Row]:
    counts = sum((tally.counts for tally in tallies.values()), Counter[str]())
    faults = {kind: counts.pop(kind, 0) for kind in (WRONG, LOST, FAILED)}
    counts["MiB compared"] = counts.pop("bytes compared", 0) // MIB
    yield Target("at most", 0, "{:.0f}").judge(
        f"{store}: faults", sum(faults.values()),
        ", ".join(f"{number:,} {what}" for what, number in (*sorted(counts.items()),
                                                            *faults.items())))
    mount = tallies["files"]
    if len(mount.descriptors) < 4:
        yield Row(f"{store}: growth", "too few steps to tell", "", "", "not run")
        return
    early, late = early_and_late(mount.memory_bytes)
    yield Target("at most", 1.1, "{:.2f}x").judge(
        f"{store}: the lasting mount's memory", late / early,
        f"{early / MIB:.1f} MiB, then {late / MIB:.1f} MiB")
    # It may keep a connection on each path, or none.
    early, late = early_and_late(mount.descriptors)
    yield Target("at most", len(testbed.RAILS) * len(testbed.GATEWAYS), "{:+.0f}").judge(
        f"{store}: its descriptors", late - early, f"{early:.0f}, then {late:.0f}")


def soak(plan: Plan) -> Iterator[Row]:
    """20 minutes of saves, restores, prunes and mounts, under kills and link faults."""
    need_mounts(plan.railyard)
    if missing := [program for program in _PROGRAMS.values() if not shutil.which(program)]:
        raise CannotRun(f"needs {' and '.join(missing)}")
    with ExitStack() as stack:
        own = multiprocessing.current_process().pid
        labs = {store: stack.enter_context(testbed.lab(_LINK_MBIT, f"soak-{own}-{store}", store))
                for store in _PROGRAMS}
        end = time.monotonic() + _SECONDS * plan.scale
        # Not threads: a child that one started would commit the files that another has open.
        pool = stack.enter_context(multiprocessing.Pool(
            len(labs) * len(_ACTORS), signal.signal, (signal.SIGTERM, signal.SIG_DFL)))
        running = {store: {actor: pool.apply_async(
            _act, (actor, Site(plan.railyard, lab, f"{plan.seed}/{store}/{actor}", end)))
            for actor in _ACTORS} for store, lab in labs.items()}
        tallies = {store: {actor: result.get() for actor, result in actors.items()}
                   for store, actors in running.items()}
    for store in labs:
        yield from _judge(store, tallies[store])
