"""Fills a PyTorch state from the byte ranges of a torch.distributed.checkpoint."""

import io
import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.distributed.checkpoint import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadItemType

from railyard import _dcp_format as dcp_format
from railyard._calls import encode
from railyard._dcp_state import Path, expand, hand_back, set_value
from railyard._steps import Ranges, Steps

# What cannot be read straight into its tensor, such as all that goes to a GPU, is staged.
_MAX_STAGED_BYTES = 512 << 20


@dataclass
class Batch:
    """Ranges to be read together, and what is left to do after that."""

    ranges: Ranges = field(default_factory=list)
    staged_bytes: int = 0
    _steps: list[Callable[[], None]] = field(default_factory=list)

    def add(self, place: Any, offset: int, memory: Any, staged_bytes: int,
            then: Callable[[], None]) -> None:
        self.ranges.append((encode(place.relative_path), offset, memory))
        self.staged_bytes += staged_bytes
        self._steps.append(then)

    def finish(self) -> None:
        with torch.no_grad():
            for step in self._steps:
                step()
        self.ranges, self._steps = [], []


class Batcher:
    def __init__(self, planner: Any, metadata: Any) -> None:
        self._planner = planner
        self._metadata = metadata
        self._filled: set[int] = set()
        self._devices: set[Any] = set()

    def batches(self, items: list[Any]) -> Iterator[Batch]:
        """Each must be read and finished before the next is asked for."""
        places = self._metadata.storage_data
        batch = Batch()
        for item in sorted(items, key=lambda item: (places[item.storage_index].relative_path,
                                                    places[item.storage_index].offset)):
            place = places[item.storage_index]
            if getattr(place, "transform_descriptors", None):
                raise ValueError(f"{item.dest_index.fqn} was saved with a stream transform; "
                                 "restore the version, and load it with FileSystemReader")
            with torch.no_grad():
                self._add(batch, item, place)
            if batch.staged_bytes >= _MAX_STAGED_BYTES:
                yield batch
                batch = Batch()
        if batch.ranges:
            yield batch
        for device in self._devices:
            torch.cuda.current_stream(device).synchronize()

    def _add(self, batch: Batch, item: Any, place: Any) -> None:
        data_offset = dcp_format.data_offset_of(place)
        if data_offset is not None:
            return self._add_raw(batch, item, place, data_offset)
        archive = io.BytesIO(bytes(place.length))

        def unpickle() -> None:
            if item.type == LoadItemType.BYTE_IO:
                self._planner.load_bytes(item, archive)
                return
            chunk = torch.load(archive, map_location="cpu", weights_only=True)
            for dimension, (start, length) in enumerate(zip(item.storage_offsets, item.lengths)):
                if length != chunk.shape[dimension]:
                    chunk = chunk.narrow(dimension, start, length)
            self._commit(item, self._planner.resolve_tensor(item), chunk)
        batch.add(place, place.offset, archive.getbuffer(), place.length, unpickle)

    def _add_raw(self, batch: Batch, item: Any, place: Any, data_offset: int) -> None:
        name, index = item.dest_index.fqn, item.storage_index
        if item.type == LoadItemType.BYTE_IO:
            raise ValueError(f"{name} was saved as a tensor; give a tensor to load it into")
        stored = self._metadata.state_dict_metadata[index.fqn]
        hinted = stored.chunks[index.index or 0:][:1]
        shape = next(chunk.sizes for chunk in (*hinted, *stored.chunks)
                     if chunk.offsets == index.offset)
        strides = [math.prod(shape[dimension + 1:]) for dimension in range(len(shape))]
        first = sum(start * stride for start, stride in zip(item.storage_offsets, strides))
        count = 1 + sum((length - 1) * stride for length, stride in zip(item.lengths, strides))
        dtype = stored.properties.dtype
        offset = data_offset + first * dtype.itemsize
        target = self._planner.resolve_tensor(item)
        if target.numel() == 0:
            return
        # Tied weights come twice, and two reads must not fill the same memory.
        if (dcp_format.is_plain_memory(target) and target.dtype == dtype
                and target.numel() == count and target.data_ptr() not in self._filled):
            self._filled.add(target.data_ptr())
            batch.add(place, offset, dcp_format.memory_of(target), 0,
                      partial(self._planner.commit_tensor, item, target))
            return
        staged = torch.empty(count, dtype=dtype, device="cpu", pin_memory=target.is_cuda)
        batch.add(place, offset, dcp_format.memory_of(staged), staged.nbytes,
                  lambda: self._commit(item, target, staged.as_strided(item.lengths, strides)))

    def _commit(self, item: Any, target: Any, source: Any) -> None:
        # The next batch is read while this one goes to the GPU.
        target.copy_(source, non_blocking=target.is_cuda)
        if target.is_cuda:
            self._devices.add(target.device)
        self._planner.commit_tensor(item, target)


class _Planner(DefaultLoadPlanner):  # type: ignore[misc]
    def load_bytes(self, read_item: Any, value: io.BytesIO) -> None:
        set_value(self.original_state_dict, self.mappings[read_item.dest_index.fqn],
                  torch.load(value, weights_only=False))


def _prepare(metadata: Any, place: Path, value: Any, fresh: Any) -> bool:
    """A Visitor. An object that DCP has pickled whole stays whole."""
    if isinstance(fresh, dict) and "param_groups" in fresh and "state" in fresh:
        _add_optimizer_state(metadata, place, value, fresh)
    return ".".join(map(str, place)) not in metadata.state_dict_metadata


def _add_optimizer_state(metadata: Any, place: Path, value: Any, fresh: Any) -> None:
    """DCP fills only what the state has, and a new optimizer has no state, so it would silently
    start from none. `fresh` is the value's state_dict()."""
    for name, path in (metadata.planner_data or {}).items():
        if path[:-2] != (*place, "state") or not str(path[-2]).isdigit():
            continue
        number, field_name = int(path[-2]), path[-1]
        if field_name in fresh["state"].get(number, {}):
            continue
        if not isinstance(value, torch.optim.Optimizer):
            raise ValueError(f"the checkpoint has {name}, and the state lacks it; give the "
                             "optimizer itself, or what get_state_dict() returns")
        parameters = [each for group in value.param_groups for each in group["params"]]
        stored = metadata.state_dict_metadata[name]
        if not hasattr(stored, "size"):
            room = None
        elif stored.size == parameters[number].shape and field_name != "step":
            room = torch.zeros_like(parameters[number], dtype=stored.properties.dtype)
        else:
            room = torch.zeros(stored.size, dtype=stored.properties.dtype)
        fresh["state"][number] = {**fresh["state"].get(number, {}), field_name: room}


def fill_state(steps: Steps, state: Any) -> None:
    (size,) = steps.sizes_of([dcp_format.METADATA])
    pickled = bytearray(size)
    steps.read([(dcp_format.METADATA, 0, pickled)])
    dicts: dict[Any, Any] = {}

    def batches() -> Iterator[Batch]:
        metadata, planner = pickle.loads(pickled), _Planner()
        dicts.update(expand(state, partial(_prepare, metadata)))
        planner.set_up_planner(dicts, metadata)
        yield from Batcher(planner, metadata).batches(planner.create_local_plan().items)

    remaining, batch = batches(), Batch()

    def advance() -> bool:
        nonlocal batch
        batch.finish()
        batch = next(remaining, Batch())
        return bool(batch.ranges)

    while steps.holds_for_any(advance):
        steps.read(batch.ranges)
    steps.together(lambda: hand_back(state, dicts))
