"""The files of a torch.distributed.checkpoint, laid out so that tensors need no serializing.

Each item of such a checkpoint is a whole torch.save archive. An archive made under skip_data has a
gap where the tensor's bytes belong, so those are copied, or read, as they are.
"""

import dataclasses
import functools
import io
import pickle
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import StorageMeta

from railyard import _native

METADATA = b".metadata"
# In a file with this suffix, an archive's tensor starts at the first page boundary in it.
_RAW_SUFFIX = "_tensors.distcp"
_PAGE_BYTES = 4096


class _GapRecorder:
    """A file for torch.save, which seeks over the bytes that it skips."""

    def __init__(self) -> None:
        self.pieces = [bytearray()]

    def write(self, data: bytes) -> int:
        self.pieces[-1] += data
        return len(data)

    def seek(self, offset: int, whence: int) -> None:
        self.pieces.append(bytearray())

    def flush(self) -> None:
        pass


@functools.lru_cache(maxsize=4096)
def _head_and_tail(shape: tuple[int, ...], dtype: Any) -> tuple[bytes, bytes]:
    file = _GapRecorder()
    with torch.serialization.skip_data():
        torch.save(torch.empty(shape, dtype=dtype, device="cpu"), file)
    head, tail = file.pieces
    if len(head) > _PAGE_BYTES:
        raise ValueError(f"a tensor has {len(shape)} dimensions; reshape it to fewer")
    return bytes(head), bytes(tail)


class Archive(NamedTuple):
    """Where a tensor lies in its file."""

    head: bytes
    data_offset: int
    data_bytes: int
    tail: bytes

    @property
    def start(self) -> int:
        return self.data_offset - len(self.head)

    @property
    def end(self) -> int:
        return self.data_offset + self.data_bytes + len(self.tail)


def _page_after(offset: int) -> int:
    return (offset // _PAGE_BYTES + 1) * _PAGE_BYTES


def lay_out(tensors: Iterable[Any]) -> Iterator[Archive]:
    end = 0
    for tensor in tensors:
        head, tail = _head_and_tail(tuple(tensor.shape), tensor.dtype)
        archive = Archive(head, _page_after(end + len(head)), tensor.nbytes, tail)
        end = archive.end
        yield archive


def data_offset_of(place: Any) -> int | None:
    """Where the bytes of an item's tensor start, unless it has to be unpickled."""
    return _page_after(place.offset) if place.relative_path.endswith(_RAW_SUFFIX) else None


def is_raw(value: Any) -> bool:
    """Whether the value is a tensor that is no more than its bytes, and has some."""
    return (type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
            and not value.is_quantized and not value.is_nested and value.numel() > 0)


def resolve(planner: Any, items: Iterable[Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The items' values by their index: the raw tensors, and those that need serializing."""
    tensors: dict[Any, Any] = {}
    others: dict[Any, Any] = {}
    for item in items:
        value = planner.resolve_data(item)
        (tensors if is_raw(value) else others)[item.index] = value
    return tensors, others


def is_plain_memory(tensor: Any) -> bool:
    return bool(is_raw(tensor) and tensor.is_cpu and tensor.is_contiguous()
                and not tensor.is_conj() and not tensor.is_neg())


def memory_of(tensor: Any) -> _native.Memory:
    """For a tensor for which is_plain_memory() holds."""
    return _native.Memory(tensor, tensor.data_ptr(), tensor.nbytes)


def tensors_path(rank: int) -> str:
    return f"__{rank}{_RAW_SUFFIX}"


def place_of(archive: Archive, rank: int) -> Any:
    return _StorageInfo(tensors_path(rank), archive.start, archive.end - archive.start)


def serialize(values: Iterable[Any], rank: int) -> tuple[list[Any], list[tuple[bytes, Any]]]:
    """Takes what a planner has resolved. Returns each value's place, and the file, if any."""
    path, file, places = f"__{rank}_values.distcp", io.BytesIO(), []
    for value in values:
        start = file.tell()
        if not isinstance(value, io.BytesIO):
            # A clone, or all the storage behind a view would be saved.
            tensor, value = value.detach().cpu().clone(), io.BytesIO()
            torch.save(tensor, value)
        file.write(value.getbuffer())
        places.append(_StorageInfo(path, start, file.tell() - start))
    return places, [(path.encode(), file.getbuffer())] if places else []


def metadata_file(metadata: Any, places: dict[Any, Any]) -> tuple[bytes, bytes]:
    """Its last bytes differ for each save."""
    return METADATA, pickle.dumps(dataclasses.replace(
        metadata, storage_data=places, storage_meta=StorageMeta(save_id=str(uuid.uuid4())),
        version="1.0.0"))
