"""Packing, containers of many files or versions, and object classes."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.cluster import CHECKPOINT, fresh_lab, one_link
from bench.figures.client import against_s5cmd, loopback_round_trip
from bench.mounts import need_mounts
from bench.movers import DIRECTIONS, S5cmd, environment
from bench.plan import MEMORY, CannotRun, Plan, Readings, scratch, written
from bench.process import Command, CommandFailed
from bench.report import Row, Target, listing
from bench.sample import KIB, MIB, Sample, WrongBytes
from lab import testbed

_FILES_PER_FOLDER = 1000


def packed(plan: Plan) -> Iterator[Row]:
    """10,000 files of 4 KiB, with --pack."""
    sample = Sample(10_000, 4 * KIB).scaled(plan.scale)
    trials = {"railyard": lambda: loopback_round_trip(plan.railyard.saving("--pack"), sample)}
    if plan.with_peers and shutil.which("s5cmd"):
        trials["s5cmd"] = lambda: loopback_round_trip(S5cmd(), sample)
    results = plan.medians(trials)
    for direction in DIRECTIONS:
        yield against_s5cmd(f"{direction} {sample}, packed, time", results, f"{direction} time",
                            Target("at most", 0.1, "{:.3f}x s5cmd"))


def millions(plan: Plan) -> Iterator[Row]:
    """A container of 2 million files, and one of a tenth."""
    files = max(10, round(2000 * plan.scale / 10) * 10) * _FILES_PER_FOLDER
    few, many = plan.medians({"few": lambda: _crowded(plan, files // 10),
                              "many": lambda: _crowded(plan, files)}).values()
    for step in ("save", "ls"):
        yield Target("under", 256, "{:.0f} MiB").judge(
            f"{step} {files:,} files, peak memory", many[f"{step} memory"] / MIB, "packed")
        yield Target("at most", 12, "{:.1f}x").judge(
            f"{step}, time for ten times the files", many[step] / few[step],
            f"{few[step]:.2f} s, then {many[step]:.2f} s")
    yield Target("at most", 6, "{:.0f}").judge(
        f"requests to find one of {files:,} files", many["requests"], "of the container's objects")
    yield Target("under", 1024, "{:.0f} KiB").judge(
        f"a commit that changes one of {files:,} files", many["edit"] / 1024, "through a mount")


def many_versions(plan: Plan) -> Iterator[Row]:
    """Opening the newest of 10,000 versions."""
    count = max(2, round(10_000 * plan.scale))
    with scratch(MEMORY) as folder:
        Sample(2, KIB).write(folder / "source")
        for box, versions in (("one", 1), ("many", count)):
            _save_versions(plan, folder / "source", folder / box, versions)

        def opening(box: str) -> Readings:
            words = ("ls", folder / box, "--newest")
            return {"time": min(_run(plan, *words).run().seconds for _ in range(50)),
                    "requests": _objects_read(_run(plan, *words), folder / box)}
        results = plan.medians({"one": lambda: opening("one"), "many": lambda: opening("many")})
    for key, bound, template in (("requests", 1, "{:.0f}"), ("time", 1.2, "{:.4f} s")):
        values = {name: readings[key] for name, readings in results.items()}
        yield Target("at most", bound, "{:.2f}x").judge(
            f"{key} to open the newest of {count:,} versions, over that of one",
            values["many"] / values["one"], listing(values, template))


def striped(plan: Plan) -> Iterator[Row]:
    """SX over four targets, each behind a link of its own."""
    sample = CHECKPOINT.scaled(plan.scale)
    link = one_link()

    def trial() -> Readings:
        with (fresh_lab() as (lab, _), written(sample, MEMORY, copies=3) as source,
              scratch(MEMORY) as restored):
            def on_client(*words: object) -> Command:
                return Command([*lab.on_client, *_run(plan, *words).words],
                               {**environment(), **lab.environment})
            pool = f"s3://{testbed.BUCKET}/pool"
            on_client("pool", "create", pool, *(
                f"--target=s3://{testbed.BUCKET}/target-{number}?endpoints={endpoint}"
                for number, endpoint in enumerate(lab.endpoints))).run()
            saved = on_client("save", source, f"{pool}/box", "--oclass=SX").run()
            brought_back = on_client("restore", f"{pool}/box", restored).run()
            sample.check(restored)
        return {"save": saved.seconds, "restore": brought_back.seconds}

    seconds = plan.alone(trial)
    for direction in DIRECTIONS:
        limit = 4 * link[direction].bytes_per_second
        yield Target("at least", 0.85, "{:.1%}").judge(
            f"{direction} {sample}, SX over four targets",
            sample.total_bytes / seconds[direction] / limit, f"of {limit / 1e6:.1f} MB/s")


def erasure(plan: Plan) -> Iterator[Row]:
    """EC_4P2 against SX, over six targets in tmpfs."""
    sample = CHECKPOINT.scaled(plan.scale)

    def trial(source: Path, object_class: str) -> Readings:
        with scratch(MEMORY) as folder, scratch(MEMORY) as restored:
            _run(plan, "pool", "create", folder / "pool",
                 *(f"--target={folder}/{number}" for number in range(6))).run()
            usage = _run(plan, "save", source, folder / "pool/box", "--oclass", object_class).run()
            _run(plan, "restore", folder / "pool/box", restored).run()
            sample.check(restored)
            stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        return {"time": usage.seconds, "size": stored / sample.total_bytes}

    with written(sample, MEMORY, copies=4) as source:
        results = plan.medians({"SX": lambda: trial(source, "SX"),
                                "EC_4P2": lambda: trial(source, "EC_4P2")})
    times = {name: readings["time"] for name, readings in results.items()}
    yield Target("at most", 1.6, "{:.3f}x").judge(
        f"EC_4P2 of {sample}, bytes stored", results["EC_4P2"]["size"], "with log and index")
    yield Target("at most", 2, "{:.2f}x SX").judge(
        f"EC_4P2 of {sample}, time to save", times["EC_4P2"] / times["SX"],
        listing(times, "{:.2f} s"))


def _run(plan: Plan, *words: object) -> Command:
    return Command([str(plan.program), *map(str, words)], environment())


def _save_versions(plan: Plan, source: Path, box: Path, count: int) -> None:
    """In one process if it can, since starting the command takes longer than a small save."""
    packages = plan.program.parents[1] / "python"
    if not packages.is_dir():
        for number in range(count):
            _run(plan, "save", source, box, f"--name={number}").run()
        return
    script = ("import railyard, sys\n"
              "for number in range(int(sys.argv[3])): railyard.save(*sys.argv[1:3], str(number))")
    Command([sys.executable, "-c", script, str(source), str(box), str(count)],
            {**environment(), "PYTHONPATH": str(packages)}).run()


def _crowded(plan: Plan, files: int) -> Readings:
    with scratch(MEMORY) as folder:
        source, box = folder / "source", folder / "box"
        _write_tiny_files(source, files)
        saved = _run(plan, "save", source, box, "--pack").run()
        listed = _run(plan, "ls", "-r", box, "--newest").run()
        number = files * 2 // 3
        path = f"{number // _FILES_PER_FOLDER:04}/{number:07}"
        command = _run(plan, "cat", box, path, "--newest")
        if subprocess.check_output(command.words) != (source / path).read_bytes():
            raise WrongBytes(f"{path} differs from its source")
        return {"save": saved.seconds, "save memory": saved.peak_bytes,
                "ls": listed.seconds, "ls memory": listed.peak_bytes,
                "requests": _objects_read(_run(plan, "ls", box, path, "--newest"), box),
                "edit": _bytes_to_change(plan, box, path)}


def _bytes_to_change(plan: Plan, box: Path, path: str) -> int:
    """What rewriting one file through a mount adds to the container."""
    def stored() -> int:
        return sum(file.stat().st_size for file in box.rglob("*") if file.is_file())

    need_mounts(plan.railyard)
    before, folder = stored(), box.with_name("mount")
    folder.mkdir()
    _run(plan, "mount", box, folder).run()
    try:
        (folder / path).write_text("changed")
    finally:
        _run(plan, "unmount", folder).run()
    return stored() - before


def _write_tiny_files(root: Path, files: int) -> None:
    """Each folder's files are links to one, since tmpfs would give every file a page."""
    if os.statvfs(root.parent).f_favail < files * 1.1:
        raise CannotRun(f"needs {files:,} free inodes in {MEMORY}")
    for start in range(0, files, _FILES_PER_FOLDER):
        folder = root / f"{start // _FILES_PER_FOLDER:04}"
        folder.mkdir(parents=True)
        first = folder / f"{start:07}"
        first.write_text(f"{start:016}")
        for number in range(start + 1, start + _FILES_PER_FOLDER):
            os.link(first, f"{folder}/{number:07}")


def _objects_read(command: Command, box: Path) -> int:
    """How often a file below the container is opened, or missed. In S3 each is a request."""
    if not shutil.which("strace"):
        raise CannotRun("needs strace")
    run = subprocess.run(["strace", "-f", "-e", "trace=openat", *command.words], text=True,
                         env=command.environment, capture_output=True)
    if run.returncode != 0:
        raise CommandFailed(run.stderr[-2000:])
    return run.stderr.count(f'"{box}/')
