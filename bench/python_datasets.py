"""python_datasets.py WORK ARG...: runs one of the functions below, and prints its result as JSON.

A URL that starts with s3:// goes through s3fs, and one with railyard:// through Railyard.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import fsspec
import numpy

import railyard
import railyard.fsspec

_CHUNKS, _CHUNK_SIDE = 10, 64  # Along each of two axes.
_SAMPLE_BYTES = 322_957
_WORKERS, _BATCH = 2, 24


def _seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def chunks(url: str) -> dict[str, float]:
    import zarr
    values = numpy.random.default_rng(1).random((_CHUNKS * _CHUNK_SIDE,) * 2)
    for name in ("first", "second"):  # The first pays for imports and connections.
        array = zarr.create_array(f"{url}/{name}", shape=values.shape, dtype=values.dtype,
                                  chunks=(_CHUNK_SIDE,) * 2)
        write = _seconds(lambda: array.set_basic_selection(..., values))
        again, read_back = zarr.open_array(f"{url}/{name}", mode="r"), numpy.empty_like(values)
        read = _seconds(lambda: numpy.copyto(read_back, again[...]))
        assert (read_back == values).all()
    return {"write": write, "read": read}


def _columns() -> dict[str, Any]:
    return dict(zip("abcdefghij", numpy.random.default_rng(1).random((10, 1_000_000))))


def write_table(url: str) -> dict[str, float]:
    import pandas
    # Given an s3:// URL, pyarrow would use its own client, which does not know the endpoint.
    with fsspec.open(url, "wb") as file:
        pandas.DataFrame(_columns()).to_parquet(file, row_group_size=100_000, use_dictionary=False)
    return {"column bytes": _columns()["d"].nbytes}


def read_column(url: str) -> dict[str, float]:
    import pyarrow.parquet
    files, path = fsspec.url_to_fs(url)
    table = pyarrow.parquet.read_table(path, filesystem=files, columns=["d"])
    assert (table["d"].to_numpy() == _columns()["d"]).all()
    return {}


def _names(count: str) -> list[str]:
    return [f"{number:06}" for number in range(int(count))]


def write_samples(location: str, count: str) -> dict[str, float]:
    sample = os.urandom(_SAMPLE_BYTES)
    fsspec.filesystem("railyard").pipe({f"{location}/{name}": sample for name in _names(count)})
    return {}


def read_samples(location: str, count: str, way: str) -> dict[str, float]:
    """The loaders' workers hand on each sample's length, as its decoding is not being measured."""
    import torch.utils.data
    names = _names(count)

    class ByS3fs:
        def __len__(self) -> int:
            return len(names)

        def __getitem__(self, index: int) -> int:
            return len(fsspec.filesystem("s3").cat_file(f"{location}/{names[index]}"))

    def epoch() -> Iterable[int]:
        if way == "reader":
            return (len(each.data) for each in railyard.Reader(location, names))
        return (int(batch.sum()) for batch in loader)

    dataset: Any = ByS3fs() if way == "s3fs" else railyard.torch.Dataset(
        location, names, transform=lambda each: len(each.data))
    loader = torch.utils.data.DataLoader(dataset, _BATCH, shuffle=way == "s3fs",
                                         num_workers=_WORKERS, persistent_workers=True)
    for _ in range(2):  # The first starts the workers.
        sizes: list[int] = []
        seconds = _seconds(lambda: sizes.extend(epoch()))
        assert sum(sizes) == len(names) * _SAMPLE_BYTES
    return {"samples/s": len(names) / seconds}


if __name__ == "__main__":
    fsspec.config.conf["s3"] = {"endpoint_url": os.environ["S3_ENDPOINT_URIS"]}
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
