"""An iterable dataset on the prefetching reader.

An epoch has one order for the whole job, which follows from the seed and the epoch alone. Ranks
take its samples in turn, and a rank's loader workers take that rank's batches in turn. So what a
job has consumed is always the start of that order, and one number says where to go on.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy
import torch
import torch.distributed
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from railyard._calls import Name, Setting, each_of, encode, settings_of
from railyard._objects import list_files, range_of
from railyard._reader import Reader, Sample

Item = Name | tuple[Name, int, int]

# The numbers that the training process shares with loader workers, which may outlast an epoch.
_SEED, _EPOCH, _START, _BATCH_SIZE, _IS_TRACKED, _IS_UNCOUNTED = range(6)


def _to_bytes(sample: Sample) -> bytes:
    return sample.data.tobytes()


class Dataset(IterableDataset[Any]):  # type: ignore[misc]
    """Yields `transform(sample)`, by default its bytes, for this rank's share of each epoch.

    `names` are paths below the location, or each a tuple of a path, an offset and a length. By
    default they are all the files there. With `container` or `version`, the location is a
    container. `rank` and `world_size` default to those of torch.distributed. With `drop_last`, all
    ranks get as many samples, and an epoch's last few are left out.
    """

    def __init__(self, location: Name, names: Iterable[Item] | None = None, *,
                 container: bool = False, version: str | None = None,
                 transform: Callable[[Sample], Any] = _to_bytes, shuffle: bool = True,
                 seed: int = 0, drop_last: bool = False, rank: int | None = None,
                 world_size: int | None = None, **settings: Setting) -> None:
        self._location, self._transform = location, transform
        self._options: dict[str, Any] = {"container": container, "version": version, **settings}
        self._shuffle, self._drop_last = shuffle, drop_last
        self._place = _place_in_job(rank, world_size)
        settings_of(settings)
        if names is None:
            names = paths = [each.path for each in list_files(location, recursive=True,
                                                              **self._options)
                             if each.type != "folder"]
            if any(path.startswith(".railyard/") for path in paths):
                raise ValueError(f"{location!r} is a container; give container=True, or a version")
        self._take_names(names)
        self._owner, self._numbers = os.getpid(), torch.zeros(6, dtype=torch.int64).share_memory_()
        self._shared[_SEED], self._shared[_BATCH_SIZE] = seed, 1
        self._consumed = 0

    def _take_names(self, given: Iterable[Any]) -> None:
        listed: Iterable[Any] = each_of(given)
        items = [tuple(item) if isinstance(item, (tuple, list)) else (item, 0, None)
                 for item in listed]
        if not items:
            raise ValueError(f"the dataset at {self._location!r} has no samples")
        # Arrays, since a forked worker that only reads a list still copies its pages.
        self._names = numpy.array([encode(name) for name, _, _ in items], dtype=bytes)
        self._ranges = None if all(item[1:] == (0, None) for item in items) else numpy.array(
            [range_of(offset, length) for _, offset, length in items], dtype="<u8")
        digest = hashlib.sha256(self._names.tobytes())
        digest.update(b"" if self._ranges is None else self._ranges.tobytes())
        self._digest = digest.hexdigest()[:32]

    @property
    def _shared(self) -> torch.Tensor:
        """Ranks that were started from one process each need their own."""
        if self._owner != os.getpid() and not get_worker_info():
            self._owner, self._numbers = os.getpid(), self._numbers.clone().share_memory_()
        return self._numbers

    @property
    def epoch(self) -> int:
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Begins another epoch. For the current one it does nothing, so a resumed job goes on."""
        if epoch != self.epoch:
            self._move_to(epoch, 0)

    def samples_per_epoch(self) -> int:
        """This rank's. It is not __len__, from which a plain loader would count too few batches, as
        each of its workers ends on a short one. Lightning would then drop the rest."""
        rank, size = self._rank_and_size()
        return len(range(rank, self._end(0, size), size))

    def __iter__(self) -> Iterator[Any]:
        seed, epoch, start, batch_size, is_tracked, _ = self._shared.tolist()
        rank, size = self._rank_and_size()
        count = len(self._names)
        # RandomState's sequence is frozen, so that a state means the same to every NumPy.
        order = (numpy.random.RandomState([seed % 2**32, epoch % 2**32]).permutation(count)
                 if self._shuffle else numpy.arange(count))
        own = order[start + rank:self._end(start, size):size]
        if worker := get_worker_info():
            own = own[numpy.arange(len(own)) // batch_size % worker.num_workers == worker.id]
            self._shared[_IS_UNCOUNTED] = not is_tracked
        return self._read(own) if worker or is_tracked else self._counted(self._read(own), 1)

    def track(self, loader: DataLoader[Any]) -> Iterator[Any]:
        """Yields the rest of an epoch's batches from a loader of this dataset, and counts them for
        state_dict(). The next epoch begins when they end."""
        if loader.dataset is not self or not getattr(loader, "in_order", True):
            raise ValueError("give a DataLoader of this very dataset, which keeps its order")
        self._move_to(*self._position())
        self._shared[_BATCH_SIZE], self._shared[_IS_TRACKED] = loader.batch_size or 1, True
        try:
            batches = DataLoader.__iter__(loader) if isinstance(loader, Loader) else loader
            yield from self._counted(batches, loader.batch_size or 1)
        finally:
            self._shared[_IS_TRACKED] = False

    def state_dict(self) -> dict[str, Any]:
        """Where the job is. It is the same on all ranks that have taken as many batches."""
        if self._shared[_IS_UNCOUNTED] or get_worker_info():
            raise RuntimeError("only the training loop knows which of the workers' batches it has "
                               "used; write it as `for batch in dataset.track(loader)`")
        epoch, position = self._position()
        return {"epoch": epoch, "position": position, "seed": int(self._shared[_SEED]),
                "shuffle": self._shuffle, "names": self._digest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state, with any number of ranks and workers, and any batch size."""
        if (state["names"], state["shuffle"]) != (self._digest, self._shuffle):
            raise ValueError("the state is of a dataset with other samples, or another `shuffle`; "
                             "give the same, or call set_epoch() to begin an epoch afresh")
        self._shared[_SEED] = state["seed"]
        self._move_to(state["epoch"], state["position"])

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return {**vars(self), "_place": self._place or _place_in_job(None, None)}

    def _position(self) -> tuple[int, int]:
        """The epoch, and how many of its samples all the ranks have consumed."""
        start, size = int(self._shared[_START]), self._rank_and_size()[1]
        position = start + self._consumed * size
        is_over = self._consumed > 0 and position >= self._end(start, size)
        return (self.epoch + 1, 0) if is_over else (self.epoch, position)

    def _rank_and_size(self) -> tuple[int, int]:
        return self._place or _place_in_job(None, None) or (0, 1)

    def _end(self, start: int, size: int) -> int:
        count = len(self._names)
        return count - (count - start) % size if self._drop_last else count

    def _move_to(self, epoch: int, start: int) -> None:
        self._shared[_EPOCH], self._shared[_START], self._shared[_IS_UNCOUNTED] = epoch, start, 0
        self._consumed = 0

    def _counted(self, results: Iterable[Any], samples_in_each: int) -> Iterator[Any]:
        epoch = self.epoch
        self._move_to(epoch, int(self._shared[_START]))
        for result in results:
            self._consumed += samples_in_each
            yield result
        self._move_to(epoch + 1, 0)

    def _read(self, indexes: Any) -> Iterator[Any]:
        ranges = [] if self._ranges is None else self._ranges[indexes].tolist()
        with Reader(self._location, self._names[indexes].tolist(), ranges=ranges,
                    **self._options) as reader:
            for number, sample in enumerate(reader):
                if ranges and ranges[number][1] not in (sample.size, range_of(0, None)[1]):
                    offset, length = ranges[number]
                    raise EOFError(f"{sample.name} ends before the {length} bytes from {offset}")
                yield self._transform(sample)


class Loader(DataLoader[Any]):  # type: ignore[misc]
    """A DataLoader of a Dataset that tracks itself, for a framework that owns the training loop."""

    def __iter__(self) -> Iterator[Any]:
        batches: Iterator[Any] = self.dataset.track(self)
        return batches

    def __len__(self) -> int:
        batches, rest = divmod(self.dataset.samples_per_epoch(), self.batch_size or 1)
        return int(batches + (rest > 0 and not self.drop_last))

    def state_dict(self) -> dict[str, Any]:
        return dict(self.dataset.state_dict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.dataset.load_state_dict(state)


def _place_in_job(rank: int | None, size: int | None) -> tuple[int, int] | None:
    if rank is None and size is None:
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return None
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if rank is None or size is None or not 0 <= rank < size:
        raise ValueError(f"rank is {rank} and world_size {size}; give both, and a rank below that")
    return rank, size
