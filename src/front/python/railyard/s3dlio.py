"""The calls that MLPerf Storage makes on s3dlio, over Railyard's own.

    python -m railyard.s3dlio COMMAND...

runs a command in which `import s3dlio` gives this module, in child processes too. The benchmark
then names s3dlio as its library, so its results are unofficial.
"""

import builtins
import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import railyard
from railyard._objects import fetch_all

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

__version__ = f"0+railyard.{railyard.__version__}"
_ANNOUNCED_ON = "_RAILYARD_S3DLIO_ANNOUNCED_ON"
_AS_MPIRUN = "--as-mpirun"
_GATEWAY_LISTS = ("RAILYARD_ENDPOINTS", "S3_ENDPOINT_URIS", "S3_ENDPOINT_TEMPLATE")
# mlpstorage sets this when it has cut "s3://" off the checkpoint folder.
_CUT_SCHEME = "MLPSTORAGE_CHECKPOINT_URI_SCHEME"
# mlpstorage itself sends AWS_* to other hosts.
_FOR_OTHER_HOSTS = re.compile(rf"PYTHONPATH|S3_\w+|RAILYARD_(?!(NODE|RANK|SIZE)$)\w+|{_CUT_SCHEME}")

exists = railyard.exists
get = railyard.get


def announce() -> None:
    """Says once on each host which library is running."""
    host = os.uname().nodename
    is_first_rank = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0") == "0"
    if is_first_rank and os.environ.get(_ANNOUNCED_ON) != host:
        os.environ[_ANNOUNCED_ON] = host
        print(f"railyard: Railyard {railyard.__version__} is running in place of s3dlio on {host}; "
              "the results are unofficial", file=sys.stderr, flush=True)


def name_an_endpoint() -> None:
    """DLIO will not start without AWS_ENDPOINT_URL, though a list of gateways wins over it."""
    gateways = next(filter(None, map(os.environ.get, _GATEWAY_LISTS)), None)
    if gateways and not os.environ.get("AWS_ENDPOINT_URL"):
        os.environ["AWS_ENDPOINT_URL"] = gateways


def _scheme_was_cut() -> bool:
    return os.environ.get(_CUT_SCHEME) == "s3"


def list(uri: str, recursive: bool = False, pattern: str | None = None) -> builtins.list[str]:
    """Full URIs. Without `recursive` it shows folders too, each with a slash at its end."""
    folder = uri.rstrip("/") + "/"
    try:
        entries = railyard.list(folder, recursive=recursive)
    except FileNotFoundError:
        if railyard.exists(folder):  # This raises if it is the bucket that is missing.
            raise
        # To count checkpoints, DLIO puts the bucket before a folder that already begins with it.
        doubled = re.fullmatch(r"s3://([^/]+)/(\1/.+)", folder)
        if not (doubled and _scheme_was_cut() and railyard.exists(f"s3://{doubled[2]}")):
            return []
        entries = railyard.list(f"s3://{doubled[2]}", recursive=recursive)
    uris = [folder + entry.path + "/" * (entry.type == "folder")
            for entry in entries if entry.type != "folder" or not recursive]
    return [each for each in uris if pattern is None or re.search(pattern, each)]


def stat(uri: str) -> dict[str, Any]:
    found = railyard.stat(uri)
    return {"size": found.bytes, "last_modified": found.modified}


def put_bytes(uri: str, data: "ReadableBuffer") -> None:
    railyard.put(uri, data)


def get_range(uri: str, offset: int, length: int | None = None) -> memoryview:
    if _scheme_was_cut() and "://" not in uri:  # mlpstorage puts it back to save, but not to load.
        uri = "s3://" + uri
    return railyard.get_range(uri, offset, length)


def get_many(uris: Iterable[str],
             max_in_flight: int = 64) -> builtins.list[tuple[str, memoryview]]:
    """Railyard chooses how many requests are in flight."""
    wanted = [*uris]
    return [*zip(wanted, railyard.get_many(wanted))]


def delete(uri: str) -> None:
    railyard.remove(uri)


def create_multi_endpoint_store(uris: Iterable[str], strategy: str | None = None) -> object:
    """No data goes through the result. Every call uses all of S3_ENDPOINT_URIS."""
    return tuple(uris)


@dataclass(frozen=True)
class PyDataset:
    uris: tuple[str, ...]

    @classmethod
    def from_uris(cls, uris: Iterable[str]) -> "PyDataset":
        return cls(tuple(uris))

    def __len__(self) -> int:
        return len(self.uris)


@dataclass(frozen=True)
class PyObjectItem:
    uri: str
    data: memoryview

    def __len__(self) -> int:
        return len(self.data)


class _Items(Iterator[PyObjectItem]):
    def __init__(self, uris: tuple[str, ...]) -> None:
        self._items = map(PyObjectItem, uris, fetch_all(uris, {}))

    def __next__(self) -> PyObjectItem:
        return next(self._items)

    def collect_batch(self, count: int) -> builtins.list[PyObjectItem]:
        return [*itertools.islice(self._items, count)]


class PyBytesAsyncDataLoader:
    """Each pass fetches every byte anew. The setting `memory` bounds how far it reads ahead."""

    def __init__(self, dataset: PyDataset, options: Mapping[str, Any] | None = None) -> None:
        self._uris = dataset.uris

    def items(self) -> _Items:
        return _Items(self._uris)


@contextmanager
def _as_runtime_error() -> Iterator[None]:
    """The benchmark tries an upload again only after a RuntimeError."""
    try:
        yield
    except OSError as error:
        raise RuntimeError(str(error)) from error


class MultipartUploadWriter:
    """Railyard chooses the parts' size, and how many are in flight. Dropping it aborts it."""

    def __init__(self, uri: str, content_type: str | None = None) -> None:
        with _as_runtime_error():
            self._writer = railyard.Writer(
                uri, header=f"Content-Type: {content_type}" if content_type else None)

    @classmethod
    def from_uri(cls, uri: str, part_size: int | None = None, max_in_flight: int | None = None,
                 content_type: str | None = None,
                 abort_on_drop: bool | None = None) -> "MultipartUploadWriter":
        return cls(uri, content_type)

    def write(self, data: "ReadableBuffer") -> int:
        with _as_runtime_error():
            return self._writer.write(data)

    def abort(self) -> None:
        self._writer.abort()

    def close(self) -> dict[str, Any]:
        total = self._writer.tell()
        with _as_runtime_error():
            self._writer.close()
        return {"total_bytes": total, "parts": self._writer.parts, "etag": None}

    def __enter__(self) -> "MultipartUploadWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind:
            self.abort()
        elif not self._writer.closed:
            self.close()


def _become(command: builtins.list[str]) -> int:
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"railyard: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def _become_mpirun(mpirun: str, *arguments: str) -> int:
    """Open MPI gives other hosts only the variables that are named, and without these their ranks
    would import the real s3dlio. They are chosen now, when mlpstorage has read its .env file."""
    os.environ.pop(_ANNOUNCED_ON, None)  # What the ranks say is kept with the results.
    names = sorted(filter(_FOR_OTHER_HOSTS.fullmatch, os.environ))
    return _become([*shlex.split(mpirun), *(word for name in names for word in ("-x", name)),
                    *arguments])


def _main(command: builtins.list[str]) -> int:
    if not command or command[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if command else sys.stderr)
        return 0 if command else 2
    if command[0] == _AS_MPIRUN and command[1:]:
        return _become_mpirun(*command[1:])
    # Made absolute, since the command may change its folder before it starts a child.
    inherited = [os.path.abspath(each)
                 for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    stand_ins = Path(railyard.__file__).absolute().with_name("_stand_ins")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(stand_ins), *inherited])
    os.environ["MPI_RUN_BIN"] = shlex.join([sys.executable, "-m", "railyard.s3dlio", _AS_MPIRUN,
                                            os.environ.get("MPI_RUN_BIN") or "mpirun"])
    announce()
    return _become(command[1:] if command[0] == "--" and command[1:] else command)


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
