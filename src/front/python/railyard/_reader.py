"""The prefetching reader."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from railyard import _native
from railyard._calls import Name, Setting, encode, encode_all, settings_of
from railyard._objects import range_of
from railyard._progress import Totals


class Sample(NamedTuple):
    name: str
    data: memoryview  # The receive buffer itself, not a copy. It is writable, and stays valid.
    latency: float  # Seconds from the sample's first request until it had been checked.
    offset: int  # Where `data` starts in the object: 0 unless `in_pieces` is set.
    size: int  # The size of the whole object.


class Reader:
    """Yields the named objects in order, fetching ahead within the setting `memory`.

    The names are paths below the location or, with `container` or `version`, files of a container.
    `ranges` gives each name an offset and a length, which then stand for the object. With
    `in_pieces`, a large object comes as several samples. An object that cannot be read raises in
    its turn, and iteration can go on after it. A forked child goes on where its parent was.
    """

    def __init__(self, location: Name, names: Iterable[Name], *, container: bool = False,
                 version: str | None = None, in_pieces: bool = False,
                 ranges: Iterable[tuple[int, int | None]] = (), **settings: Setting) -> None:
        self._names = encode_all(names)
        self._reader: _native.Prefetcher | None = _native.Prefetcher(
            encode(location), self._names, [range_of(*each) for each in ranges], container,
            encode(version), in_pieces, settings_of(settings))

    def __iter__(self) -> "Reader":
        return self

    def __next__(self) -> Sample:
        fetched = self._open_reader().next(None)
        if fetched is None:
            raise StopIteration
        index, offset, size, latency, data = fetched
        return Sample(os.fsdecode(self._names[index]), data, latency, offset, size)

    def totals(self) -> Totals:
        """What has been fetched so far, and by which rails and endpoints."""
        return Totals(*self._open_reader().progress())

    def close(self) -> None:
        """Stops fetching, even if another thread is waiting. Samples stay valid."""
        reader, self._reader = self._reader, None
        if reader:
            reader.cancel()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_reader(self) -> _native.Prefetcher:
        if self._reader is None:
            raise ValueError("the reader is closed")
        return self._reader
