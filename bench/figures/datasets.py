"""Datasets from Python, beside s3fs, on a store that is 30 ms away."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import torch_python
from bench.movers import REMOTE
from bench.plan import Plan, Readings
from bench.ram_store import NEAR
from bench.report import Row, Target, listing
from bench.sample import MIB, Sample

_STORE = replace(NEAR, label="30 ms", delay_ms=30)
_SCRIPT = Path(__file__).parents[1] / "python_datasets.py"
_PLACE = f"s3://{REMOTE}"
_URLS = {"plain objects": f"railyard://{_PLACE}", "a container": f"railyard://{_PLACE}:",
         "s3fs": _PLACE}
_OURS = ("plain objects", "a container")
# A worker of s3fs fetches one sample at a time, and would take minutes for them all.
_S3FS_SAMPLES = 240


def zarr(plan: Plan) -> Iterator[Row]:
    """Writing and reading 100 chunks of a zarr array."""
    def trial(url: str) -> Readings:
        with _STORE.start(plan, Sample(1, 16 * MIB)) as gateway:
            return torch_python.readings(plan, gateway, _SCRIPT, "chunks", url)

    found = plan.medians({name: partial(trial, url) for name, url in _URLS.items()})
    for name in _OURS:
        for verb in ("write", "read"):
            seconds = {each: found[each][verb] for each in (name, "s3fs")}
            yield Target("at most", 1, "{:.2f}x").judge(
                f"time to {verb} 100 zarr chunks, {name}, over s3fs",
                seconds[name] / seconds["s3fs"], listing(seconds, "{:.2f} s"))


def parquet(plan: Plan) -> Iterator[Row]:
    """Bytes fetched for one column of a Parquet file."""
    def trial(url: str) -> Readings:
        with _STORE.start(plan, Sample(1, 128 * MIB)) as gateway:
            run = partial(torch_python.readings, plan, gateway, _SCRIPT)
            column_bytes = run("write_table", f"{url}/table")["column bytes"]
            gateway.take_counters()
            run("read_column", f"{url}/table")
            return {"fetched": gateway.take_counters().bytes_out / column_bytes}

    found = plan.medians({name: partial(trial, url) for name, url in _URLS.items()})
    for name in _OURS:
        yield Target("at most", 1.5, "{:.2f}x").judge(
            f"bytes fetched for a Parquet column, {name}, over the column", found[name]["fetched"],
            f"s3fs {found['s3fs']['fetched']:.2f}x")


def dataset(plan: Plan) -> Iterator[Row]:
    """The Dataset in a DataLoader, on objects of 323 kB."""
    count = max(round(3000 * plan.scale), _S3FS_SAMPLES)
    with _STORE.start(plan, Sample(count, MIB // 3)) as gateway:
        run = partial(torch_python.readings, plan, gateway, _SCRIPT)
        run("write_samples", _PLACE, count)
        found = plan.medians({
            way: partial(run, "read_samples", _PLACE, samples, way) for way, samples in
            {"dataset": count, "reader": count, "s3fs": _S3FS_SAMPLES}.items()})
    rates = {way: readings["samples/s"] for way, readings in found.items()}
    for peer, target in (("s3fs", Target("at least", 3, "{:.1f}x")),
                         ("reader", Target("at least", 0.9, "{:.0%}"))):
        yield target.judge(f"a DataLoader with two workers on the Dataset, over {peer}",
                           rates["dataset"] / rates[peer], listing(rates, "{:.0f} samples/s"))
