"""What a commit costs: in requests, beside other writers, and in what it leaves behind."""

import os
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.figures.mounts import write_until
from bench.mounts import mounted, need_mounts
from bench.movers import CONTAINER
from bench.plan import MEMORY, Plan, Readings, scratch, written
from bench.ram_store import DISTANT_FAST, pointed_at
from bench.report import Row, Target
from bench.sample import KIB, Sample, WrongBytes
from lab.gateway import Counters, RamGateway

_TINY = Sample(1, 4 * KIB)
_FEW_VERSIONS = 3
_PRUNED_VERSIONS = 30
_IDLE_S = 1.5  # Longer than a mount trusts what it has last read.
_WRITERS = 16
_WRITING_S = 5
_OVERWRITTEN_FILES = 100
_COMMITS_PER_COUNT = 997  # A prime, so as not to keep in step with the trimming.


def round_trips(plan: Plan) -> Iterator[Row]:
    """Requests in sequence for a tiny save, a tiny restore, a prune and a close, at 30 ms."""
    need_mounts(plan.railyard)
    with written(_TINY, MEMORY, copies=2) as source, DISTANT_FAST.start(plan, _TINY) as gateway:
        readings = plan.alone(
            lambda: _command_requests(plan, gateway, source) | _close_requests(plan, gateway))
    for step, bound, what in (
            ("save", 10, f"save {_TINY} beside {_FEW_VERSIONS} versions"),
            ("restore", 4, f"restore {_TINY}"),
            ("close", 6, f"create, write and close {_TINY} in a mount, back to back"),
            ("idle close", 6, f"create, write and close {_TINY} in a mount, {_IDLE_S} s apart"),
            ("prune", 30, f"prune {_PRUNED_VERSIONS} versions")):
        yield Target("at most", bound, "{:.0f}").judge(
            f"{what}: requests in sequence", readings[f"{step} in sequence"],
            f"{readings[f'{step} requests']:.0f} requests")


def writers(plan: Plan) -> Iterator[Row]:
    """Files closed in a second by sixteen writers and by sixteen mounts, over one, at 30 ms."""
    need_mounts(plan.railyard)
    with DISTANT_FAST.start(plan, _TINY) as gateway:
        trial = partial(_commit_rate, plan, gateway)
        results = plan.medians({"one writer": partial(trial, 1, 1),
                                "sixteen writers of one mount": partial(trial, 1, _WRITERS),
                                "sixteen mounts": partial(trial, _WRITERS, 1)})

    def summary(readings: Readings) -> str:
        return f"{readings['closes']:.1f} a second, {readings['requests']:.1f} requests each"

    one = results.pop("one writer")
    for (name, readings), bound in zip(results.items(), (5, 1)):
        yield Target("at least", bound, "{:.2f}x one writer").judge(
            f"files of {_TINY} closed by {name}, at {DISTANT_FAST.delay_ms} ms",
            readings["closes"] / one["closes"], f"{summary(readings)}; one writer {summary(one)}")


def log_size(plan: Plan) -> Iterator[Row]:
    """What 100,000 commits through a mount leave in a container that nobody prunes."""
    need_mounts(plan.railyard)
    commits = max(1, round(100_000 * plan.scale))
    # One run is enough: it is long, and the figure is a count.
    with scratch(MEMORY) as folder:
        box, mount_point = folder / "box", folder / "mount"
        mount_point.mkdir()
        plan.railyard.local("cont", "create", box).run()
        # A killed mount would leave a pin, and the prune would then keep garbage as if needed.
        plan.railyard.local("mount", box, mount_point).run()
        try:
            latest, seconds, counts = _overwrite(mount_point, commits, box / ".railyard")
        finally:
            plan.railyard.local("unmount", mount_point).run()
        plan.railyard.local("prune", box, "--keep=1").run()
        needed = _count_files(box / ".railyard/data")
        plan.railyard.local("restore", box, folder / "restored").run()
        _check_files(folder / "restored", latest)
    what = f"{commits:,} commits of {_TINY} in tmpfs"
    yield Target("under", 2000, "{:,.0f}").judge(
        f"{what}: objects beyond what the tree needs", counts[-1] - needed,
        f"{counts[-1]:,} at the end, {max(counts):,} at most; {needed:,} are needed")
    yield Row(f"{what}: commits a second", f"{seconds:.1f} s", f"{commits / seconds:,.0f}", "",
              "no peer")


def _command_requests(plan: Plan, gateway: RamGateway, source: Path) -> Readings:
    def count(*words: object) -> Counters:
        gateway.take_counters()
        pointed_at(gateway, plan.program, *words).run()
        return gateway.take_counters()

    gateway.clear()
    saves = [count("save", source, CONTAINER, f"--name=v{number}")
             for number in range(_PRUNED_VERSIONS + 1)]
    with scratch(MEMORY) as restored:
        restore = count("restore", CONTAINER, restored)
        _TINY.check(restored)
    prune = count("prune", CONTAINER, "--keep=1")
    if (left := len(plan.railyard.versions(gateway.url))) != 1:
        raise WrongBytes(f"prune --keep=1 left {left} versions")
    with scratch(MEMORY) as restored:
        count("restore", CONTAINER, restored)
        _TINY.check(restored)
    return (_medians("save", saves[_FEW_VERSIONS]) | _medians("restore", restore)
            | _medians("prune", prune))


def _close_requests(plan: Plan, gateway: RamGateway) -> Readings:
    files: dict[str, bytes] = {}

    def count(folder: Path, idle_s: float) -> Counters:
        name = str(len(files))
        files[name] = os.urandom(_TINY.file_bytes)
        time.sleep(idle_s)
        gateway.take_counters()
        (folder / name).write_bytes(files[name])
        return gateway.take_counters()

    gateway.clear()
    with mounted(plan.railyard, (gateway.url,)) as mount:
        busy = [count(mount.folder, 0) for _ in range(21)]
        idle = [count(mount.folder, _IDLE_S) for _ in range(5)]
    with scratch(MEMORY) as restored:
        plan.railyard.command("restore", restored, (gateway.url,)).run()
        _check_files(restored, files)
    return _medians("close", *busy) | _medians("idle close", *idle)


def _medians(step: str, *runs: Counters) -> Readings:
    return {f"{step} requests": statistics.median(run.requests for run in runs),
            f"{step} in sequence": statistics.median(run.in_sequence for run in runs)}


def _commit_rate(plan: Plan, gateway: RamGateway, mounts: int, writers_each: int) -> Readings:
    gateway.clear()
    with ExitStack() as stack:
        roots = [stack.enter_context(mounted(plan.railyard, (gateway.url,))).folder
                 for _ in range(mounts)]
        folders = [root / str(number) for number, root in enumerate(roots * writers_each)]
        for folder in folders:
            folder.mkdir()
        gateway.take_counters()
        started = time.monotonic()
        closes = sum(write_until(folders, started + _WRITING_S * plan.scale))
        seconds, requests = time.monotonic() - started, gateway.take_counters().requests
    with scratch(MEMORY) as restored:
        plan.railyard.command("restore", restored, (gateway.url,)).run()
        sizes = [path.stat().st_size for path in restored.glob("*/*")]
    if sizes != [_TINY.file_bytes] * closes:
        raise WrongBytes(f"railyard closed {closes} files, and kept {len(sizes)}")
    return {"closes": closes / seconds, "requests": requests / closes}


def _overwrite(folder: Path, commits: int, home: Path) -> tuple[dict[str, bytes], float, list[int]]:
    """Gives each file's last bytes, the seconds of writing, and counts of the files in `home`."""
    latest, seconds, counts = {}, 0.0, []
    for first in range(0, commits, _COMMITS_PER_COUNT):
        started = time.monotonic()
        for number in range(first, min(first + _COMMITS_PER_COUNT, commits)):
            name = str(number % _OVERWRITTEN_FILES)
            latest[name] = os.urandom(_TINY.file_bytes)
            (folder / name).write_bytes(latest[name])
        seconds += time.monotonic() - started
        counts.append(_count_files(home))
    return latest, seconds, counts


def _count_files(root: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(root))


def _check_files(folder: Path, expected: Mapping[str, bytes]) -> None:
    if {path.name: path.read_bytes() for path in folder.iterdir()} != expected:
        raise WrongBytes(f"{folder} differs from what was written through the mount")
