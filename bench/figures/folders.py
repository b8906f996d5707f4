"""Folder to folder on a disk, against `cp -r` and the `sync` that makes it as durable."""

import os
from collections.abc import Iterator
from functools import partial

from bench.movers import environment
from bench.plan import Plan, Readings, scratch, written
from bench.process import Command
from bench.report import Row, Target, listing
from bench.sample import GIB, KIB, Sample

_PEER = "cp -r and sync"


def folder_small(plan: Plan) -> Iterator[Row]:
    """10,000 files of 4 KiB, folder to folder."""
    return _copy(plan, Sample(10_000, 4 * KIB).scaled(plan.scale))


def folder_large(plan: Plan) -> Iterator[Row]:
    """One 2 GiB file, folder to folder."""
    return _copy(plan, Sample(1, 2 * GIB).scaled(plan.scale))


def _copy(plan: Plan, sample: Sample) -> Iterator[Row]:
    railyard = str(plan.program)
    # Each command takes a source and a destination, and leaves the files at this path below it.
    ours = {"cp -r": ([railyard, "cp", "-r"], "."),
            "save": ([railyard, "save", "--name", "step"], "step")}
    peers = {_PEER: (["sh", "-c", 'cp -r "$0" "$1" && sync'], ".")} if plan.with_peers else {}
    commands = {**ours, **peers}

    # The copies stay until the end: ext4 is slow to make files just after many were deleted.
    with (written(sample, plan.disk, copies=1 + plan.repeats * len(commands)) as source,
          scratch(plan.disk) as copies):
        def trial(words: list[str], below: str) -> Readings:
            destination = copies / str(len(os.listdir(copies)))
            os.sync()
            usage = Command([*words, str(source), str(destination)], environment()).run()
            sample.check(destination / below)
            return {"time": usage.seconds}

        results = plan.medians({name: partial(trial, *how) for name, how in commands.items()})

    peer = {name: results[name]["time"] for name in peers}
    for verb in ours:
        seconds = results[verb]["time"]
        yield Target("at most", 1, "{:.2f}x").judge(
            f"{verb} {sample}, folder to folder", seconds / peer[_PEER] if peer else None,
            listing({"railyard": seconds, **peer}, "{:.2f} s"))
