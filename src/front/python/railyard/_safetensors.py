"""Reads safetensors files straight into tensors.

A file is a little-endian 64-bit length, that much JSON, and then the tensors' bytes without gaps.
"""

import errno
import json
import math
import os
import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from railyard import _files, _native
from railyard._calls import Name, Setting, client_for, encode, monitored
from railyard._dcp_format import memory_of
from railyard._reader import Reader
from railyard._steps import Ranges
from railyard._versions import diff, versions

_INDEX, _SINGLE = "model.safetensors.index.json", "model.safetensors"
_LENGTH_BYTES = 8
_MAX_JSON_BYTES = 100_000_000  # The format's own limit on a header.
_MAX_DIMENSIONS = 64
_MAX_STAGED_BYTES = 512 << 20
_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32",
    "I32": "int32", "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16",
    "F32": "float32", "F64": "float64", "C64": "complex64", "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu", "F4": "float4_e2m1fn_x2"}


class _Entry(NamedTuple):
    begin: int  # From the end of the header.
    end: int
    dtype: Any
    shape: list[int]


class _Folder:
    """A folder of plain files or, with a `container`, of one version."""

    def __init__(self, location: str, settings: dict[str, Any], container: str = "",
                 version: str | None = None) -> None:
        self.location = location
        self._settings = settings
        self._client = client_for(settings)
        self._container = container
        self._version = version
        self._prefix = location[len(container):].strip("/") if container else ""
        self._metadata: list[tuple[str, int, bytearray]] = []  # Each a path, an offset and bytes.

    def name_of(self, path: str) -> str:
        return posixpath.join(self.location, path)

    def _inside(self, path: str) -> bytes:
        return encode(posixpath.join(self._prefix, path))

    def read(self, ranges: list[tuple[str, int, Any]]) -> None:
        inside: Ranges = [(self._inside(path), offset, memory) for path, offset, memory in ranges]
        try:
            if self._container:
                monitored(partial(_native.read_version, self._client, encode(self._container),
                                  encode(self._version), inside))
            else:
                monitored(partial(_native.read_plain, self._client, encode(self.location), inside))
        except OSError as error:
            if error.errno != errno.ERANGE:
                raise
            raise ValueError(f"a file in {self.location} is truncated, or its header is wrong: "
                             f"{error.strerror}") from None

    def read_metadata(self, ranges: list[tuple[str, int, int]]) -> list[bytearray]:
        """Takes paths, offsets and lengths."""
        filled = [(path, offset, bytearray(length)) for path, offset, length in ranges]
        self.read(filled)
        self._metadata += filled
        return [content for _, _, content in filled]

    def read_index(self, path: str) -> bytearray:
        content = bytearray()
        with Reader(self._container or self.location, [self._inside(path)], in_pieces=True,
                    container=bool(self._container), version=self._version,
                    **self._settings) as pieces:
            for piece in pieces:
                if piece.size > _MAX_JSON_BYTES:
                    raise ValueError(f"{self.name_of(path)} has {piece.size} bytes, which is too "
                                     "many for an index")
                content += piece.data
        self._metadata.append((path, 0, content))
        return content

    def read_data(self, ranges: list[tuple[str, int, Any]]) -> None:
        """One read is of one version, so reading the metadata again in it shows that it applies."""
        again = [(path, offset, bytearray(len(content)))
                 for path, offset, content in self._metadata]
        self.read(ranges + again)
        self.require(again == self._metadata)

    def stamp(self) -> object:
        """Changes if the version is replaced, or one of its files that have been read is edited."""
        if not self._container:
            return None
        tree = _files.connect(self._container, self._version, True, self._settings)
        return ([each for each in versions(self._container, **self._settings)
                 if self._version in (each.name, None)],
                [tree.status(self._inside(path)) for path, offset, _ in self._metadata
                 if offset == 0])

    def require(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise OSError(errno.ESTALE, f"{self.location} changed while it was read; load again")


def _folders(location: str, version: str | None, settings: dict[str, Any]) -> Iterator[_Folder]:
    """The location as a folder in the nearest container at or above it, then as a plain one."""
    container = location
    while not container.endswith(":"):
        # Credentials that cover only a prefix may not look above it.
        try:
            stored = versions(container, **settings)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if container == posixpath.dirname(container):
                break
            container = posixpath.dirname(container)
            continue
        # The name holds while newer versions are committed, but leaves out edits.
        newest = [each.name for each in stored if each.kind != "snapshot"][-1:]
        is_named = version is None and newest and not diff(container, newest[0], **settings)
        yield _Folder(location, settings, container, newest[0] if is_named else version)
        break
    if version is None:
        yield _Folder(location, settings)


def _parse(content: bytearray, name: str) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("a key comes twice")
        return members

    if content.startswith(b"\xef\xbb\xbf"):
        raise ValueError(f"{name} starts with a byte order mark (BOM); save it as plain UTF-8")
    try:
        parsed = json.loads(content.decode(), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"{name} is not a JSON object")
    return parsed


def _are_counts(values: Any) -> bool:
    return isinstance(values, list) and all(
        type(value) is int and 0 <= value < 2**62 for value in values)


def _entry_of(fields: Any, name: str) -> _Entry:
    if not (isinstance(fields, dict) and _are_counts(shape := fields.get("shape", 0))
            and _are_counts(offsets := fields.get("data_offsets", 0)) and len(offsets) == 2):
        raise ValueError(f"{name} lacks a valid shape or data_offsets")
    kind = str(fields.get("dtype"))
    dtype = getattr(torch, _DTYPES.get(kind, ""), None)
    if dtype is None:
        raise ValueError(f"{name} has the dtype {kind}, which is unknown to this PyTorch")
    if len(shape) > _MAX_DIMENSIONS or math.prod(filter(None, shape)) * dtype.itemsize >= 2**62:
        raise ValueError(f"{name} has a shape that is too large")
    if kind == "F4":  # PyTorch counts pairs of these.
        if not shape or shape[-1] % 2:
            raise ValueError(f"{name} is F4, so its last dimension must be even")
        shape = [*shape[:-1], shape[-1] // 2]
    begin, end = offsets
    if end - begin != (size := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"{name} has data_offsets {offsets}, but its shape needs {size} bytes")
    return _Entry(begin, end, dtype, shape)


def _entries_of(header: bytearray, name: str) -> dict[str, _Entry]:
    entries = {key: _entry_of(fields, f"{name}: tensor {key!r}")
               for key, fields in _parse(header, f"the header of {name}").items()
               if key != "__metadata__"}
    end = 0
    for key, entry in sorted(entries.items(), key=lambda item: item[1][:2]):
        if entry.begin != end:
            fault = "overlaps another" if entry.begin < end else "has a gap before it"
            raise ValueError(f"{name}: tensor {key!r} {fault}, at offset {entry.begin}")
        end = entry.end
    return entries


def _shards_of(folder: _Folder, index: str) -> dict[str, str]:
    """Each tensor's file."""
    name = folder.name_of(index)
    shards = _parse(folder.read_index(index), name).get("weight_map")
    if not (isinstance(shards, dict) and all(isinstance(path, str) for path in shards.values())):
        raise ValueError(f"{name} lacks a weight_map from tensors to files")
    for path in set(shards.values()):
        if {"", ".."} & set(path.split("/")):
            raise ValueError(f"{name} names {path!r}, which is not a file inside its folder")
    return {key: posixpath.normpath(path) for key, path in shards.items()}


def _find_tensors(folder: _Folder, file: str) -> dict[str, tuple[str, int, _Entry]]:
    """Each tensor's file, and where its bytes start. Only if the model itself is absent does it
    raise FileNotFoundError."""
    shards = None
    if file.endswith(".json"):
        shards = _shards_of(folder, file)
    paths = [file] if shards is None else sorted(set(shards.values()))
    try:
        lengths = [int.from_bytes(length, "little") for length in
                   folder.read_metadata([(path, 0, _LENGTH_BYTES) for path in paths])]
    except FileNotFoundError as error:
        if shards is None:
            raise
        raise ValueError(f"{folder.name_of(file)} names a missing shard: "
                         f"{error.strerror}") from None
    for path, length in zip(paths, lengths):
        if length > _MAX_JSON_BYTES:
            raise ValueError(f"{folder.name_of(path)} is not a safetensors file: its header length "
                             f"is {length}, and the limit is {_MAX_JSON_BYTES}")
    headers = folder.read_metadata([(path, _LENGTH_BYTES, length)
                                    for path, length in zip(paths, lengths)])
    entries = {path: _entries_of(header, folder.name_of(path))
               for path, header in zip(paths, headers)}
    starts = {path: _LENGTH_BYTES + length for path, length in zip(paths, lengths)}
    # Empty reads check the files' sizes, before a header can make us allocate what it claims.
    folder.read([(path, starts[path] + max((each.end for each in own.values()), default=0),
                  bytearray()) for path, own in entries.items()])
    found = {}
    for key, path in (dict.fromkeys(entries[file], file) if shards is None else shards).items():
        if key not in entries[path]:
            raise ValueError(f"{folder.name_of(file)} puts {key!r} in {path}, which lacks it")
        found[key] = (path, starts[path] + entries[path][key].begin, entries[path][key])
    return found


def _read_staged(folder: _Folder, targets: list[tuple[str, int, Any]], pinned: bool) -> None:
    """Fills tensors on a device through one buffer, which a large tensor takes in pieces."""
    room = min(sum(tensor.nbytes for _, _, tensor in targets), _MAX_STAGED_BYTES)
    staging = torch.empty(room, dtype=torch.uint8, device="cpu", pin_memory=pinned)
    batches: list[list[tuple[str, int, Any, Any]]] = []
    used = room
    for path, offset, tensor in targets:
        for number, piece in enumerate(tensor.view(-1).view(torch.uint8).split(room)):
            if used + len(piece) > room:
                batches.append([])
                used = 0
            batches[-1].append((path, offset + number * room, staging[used:][:len(piece)], piece))
            used += len(piece)
    stamp = folder.stamp()
    for number, batch in enumerate(batches):
        read = folder.read if number else folder.read_data
        read([(path, offset, memory_of(staged)) for path, offset, staged, _ in batch])
        for _, _, staged, piece in batch:
            piece.copy_(staged)
    folder.require(folder.stamp() == stamp)


def _load(folder: _Folder, found: dict[str, tuple[str, int, _Entry]],
          device: Any) -> dict[str, Any]:
    tensors = {key: torch.empty(entry.shape, dtype=entry.dtype, device=device)
               for key, (_, _, entry) in found.items()}
    targets = sorted(((path, offset, tensors[key]) for key, (path, offset, _) in found.items()
                      if tensors[key].numel()), key=lambda target: target[:2])
    if device.type == "cpu":
        folder.read_data([(path, offset, memory_of(tensor)) for path, offset, tensor in targets])
    else:
        _read_staged(folder, targets, device.type == "cuda")
    return tensors


def load_safetensors(location: Name, device: Any = "cpu", *, version: str | None = None,
                     **settings: Setting) -> dict[str, Any]:
    """Returns the tensors of a .safetensors file, of a sharded model's index, or of a folder that
    has either. In a container, the location is the container's with the path appended."""
    if version == "":
        raise ValueError("version is empty; name a version, or give None for the newest")
    given, device = os.fsdecode(location), torch.device(device)
    path = given.rstrip("/") if "://" in given else os.path.abspath(given)
    files = [_INDEX, _SINGLE]
    if path.endswith((".safetensors", ".json")):
        path, *files = posixpath.split(path)
    cause = f"{given} is not in a container, so it has no version {version}"
    for folder in _folders(path, version, settings):
        for file in files:
            found = None
            try:
                found = _find_tensors(folder, file)
            except FileNotFoundError as error:
                cause = f"cannot find {' or '.join(files)} in {path}: {error.strerror}"
            if found is not None:
                return _load(folder, found, device)
    raise FileNotFoundError(errno.ENOENT, cause)
