"""Storage for torch.distributed.checkpoint's own calls, with no cache and no group."""

import dataclasses
import errno
import os
import pickle
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.storage import WriteResult

from railyard import _dcp_format as dcp_format
from railyard import _files, _native
from railyard._calls import Name, Setting, attributes_of, client_for, encode, monitored
from railyard._dcp_load import Batcher
from railyard._steps import Buffers, Ranges

# The end of the metadata, which has the id of its save.
_ID_BYTES = 1024


def _finished(result: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future


class StorageWriter(dcp.StorageWriter):  # type: ignore[misc]
    """Makes one version of one `dcp.save` or `dcp.async_save`. Each rank sends its tensors straight
    from memory, and the coordinator commits. A `checkpoint_id` takes the place of `name`."""

    # async_save may pickle it into another process, so it holds no handle.
    def __init__(self, container: Name, name: str | None = None, *,
                 attrs: Mapping[str, object] | None = None, **settings: Setting) -> None:
        self._container = encode(container)
        self._name = encode(name)
        self._attributes = attributes_of(attrs)
        self._settings = settings
        self._ticket = b""
        self._ranks = 0

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Name) -> bool:
        return True

    def reset(self, checkpoint_id: Name | None = None) -> None:
        self._name = encode(checkpoint_id) or self._name

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("a version is one commit of all ranks; leave use_collectives on")

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        items = [item for plan in plans for item in plan.items]
        if not items:
            raise ValueError("the state is empty; give its tensors and values")
        self._ranks = len(plans)
        self._ticket = monitored(partial(
            _native.reserve_parts, client_for(self._settings), self._container, self._name,
            self._attributes, self._ranks + 1, sum(map(_bytes_of, items))))
        return [dataclasses.replace(plan, storage_data=(self._ticket, rank))
                for rank, plan in enumerate(plans)]

    def write_data(self, plan: Any, planner: Any) -> Any:
        ticket, rank = plan.storage_data
        with torch.no_grad():
            tensors, others = dcp_format.resolve(planner, plan.items)
            tensors = {index: tensor.cpu().resolve_conj().resolve_neg().contiguous()
                       for index, tensor in tensors.items()}
        places, buffers = dcp_format.serialize(others.values(), rank)
        path, end = dcp_format.tensors_path(rank).encode(), 0
        for tensor, archive in zip(tensors.values(), dcp_format.lay_out(tensors.values())):
            buffers += [(path, bytes(archive.start - end) + archive.head),
                        (path, dcp_format.memory_of(tensor)), (path, archive.tail)]
            places.append(dcp_format.place_of(archive, rank))
            end = archive.end
        self._send(ticket, rank, buffers)
        return _finished([WriteResult(index, place.length, place)
                          for index, place in zip([*others, *tensors], places)])

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        places = {result.index: result.storage_data for own in results for result in own}
        self._send(self._ticket, self._ranks, [dcp_format.metadata_file(metadata, places)])

    def _send(self, ticket: bytes, part: int, buffers: Buffers) -> None:
        monitored(partial(_native.send_part, client_for(self._settings), self._container, ticket,
                          part, buffers))


def _bytes_of(item: Any) -> int:
    data = item.tensor_data
    return int(data.chunk.sizes.numel() * data.properties.dtype.itemsize) if data else 0


class StorageReader(dcp.StorageReader):  # type: ignore[misc]
    """Reads a version, the newest by default, for `dcp.load`. Each rank fetches just its ranges.
    Raises FileNotFoundError if there is none. `name` then has the version's name."""

    # DCP hides what read_metadata() raises, so the metadata is read before that.
    def __init__(self, container: Name, name: str | None = None, **settings: Setting) -> None:
        self._container = container
        self._settings = settings
        self._open(name)

    def _open(self, name: Name | None) -> None:
        self.name = os.fsdecode(self._read(encode(name), []))
        with _files.open(self._container, dcp_format.METADATA, "rb", version=self.name,
                         **self._settings) as file:
            self._pickled = file.read()
        self._metadata = pickle.loads(self._pickled)

    def _read(self, name: bytes, ranges: Ranges) -> bytes:
        return monitored(partial(_native.read_version, client_for(self._settings),
                                 encode(self._container), name, ranges))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Name) -> bool:
        return True

    def reset(self, checkpoint_id: Name | None = None) -> None:
        if checkpoint_id:
            self._open(checkpoint_id)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        return self._metadata

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool, *args: Any,
                              **kwargs: Any) -> None:
        pass

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        """A commit may have come between two ranks' looks at the newest version."""
        return [dataclasses.replace(plan, storage_data=(self.name, self._pickled[-_ID_BYTES:]))
                for plan in plans]

    def read_data(self, plan: Any, planner: Any) -> Any:
        name, save_id = plan.storage_data
        if save_id != self._pickled[-_ID_BYTES:]:
            self._open(name)
        found = bytearray(len(save_id))
        check = (dcp_format.METADATA, len(self._pickled) - len(found), found)
        for batch in Batcher(planner, self._metadata).batches(plan.items):
            self._read(encode(name), [*batch.ranges, check])
            if found != save_id:
                raise OSError(errno.ESTALE, f"{name} was replaced while it was read; load again")
            batch.finish()
        return _finished(None)
