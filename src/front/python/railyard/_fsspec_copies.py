"""Asks fsspec which files a copy takes where, and refuses a copy that would lose one."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from glob import has_magic
from typing import Any

import fsspec

from railyard import _native
from railyard._calls import encode
from railyard._fsspec_places import Url

Pairs = list[tuple[str, str]]

# No name holds a NUL, so these cannot be mistaken for anything.
_ESCAPES = {"*": "\0s", "?": "\0q", "[": "\0b"}


def _escape(name: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in name)


def _unescape(name: str) -> str:
    for character, escape in _ESCAPES.items():
        name = name.replace(escape, character)
    return name


def as_text(names: Any) -> str | list[str]:
    if isinstance(names, (str, os.PathLike)):
        return str(os.fspath(names))
    return [os.fspath(name) for name in names]


class _Recorder:
    """Stands for a file system in fsspec's own copy(), and notes what it is asked to copy. Names
    that exist are escaped, so that fsspec does not take them for globs."""

    def __init__(self, files: Any) -> None:
        self._files = files
        self._folders: dict[str, bool] = {}
        self.pairs: Pairs = []

    def expand_path(self, names: Any, recursive: bool, maxdepth: int | None) -> list[str]:
        wanted = _unescape(names) if isinstance(names, str) else names
        found = self._files.expand(wanted, recursive, maxdepth, must_exist=True)
        for name, details in found.items():
            if details["type"] == "link" and self._files.isdir(name):
                raise OSError(errno.ELOOP, f"{name} is a link to a folder; copy that by itself")
        self._folders = {name: details["type"] == "directory" for name, details in found.items()}
        # Given a depth, fsspec drops the folders before it works out the names' common part, and so
        # takes a folder that has one file for that file. So the top one does not count as a folder.
        if recursive and isinstance(wanted, str) and (top := str(Url.parse(wanted))) in found:
            self._folders[top] = False
        return [_escape(name) for name in found]

    def isdir(self, name: str) -> bool:
        name = _unescape(name)
        return bool(self._folders[name] if name in self._folders else self._files.isdir(name))

    def cp_file(self, source: str, target: str) -> None:
        self.pairs.append((_unescape(source), _unescape(target)))


def plan_copy(files: Any, sources: Any, targets: Any, recursive: bool,
              maxdepth: int | None) -> Pairs:
    """Each file and folder with its new name."""
    if int(fsspec.__version__.partition(".")[0]) < 2024:
        raise ImportError(f"fsspec {fsspec.__version__} can skip or swap files in a copy; upgrade "
                          "it to 2024 or later")
    sources, targets = as_text(sources), as_text(targets)
    if isinstance(sources, list) and isinstance(targets, list) and len(sources) != len(targets):
        raise ValueError(f"there are {len(sources)} sources for {len(targets)} targets")
    if isinstance(sources, str) and has_magic(sources) and files.exists(sources):
        sources = _escape(sources)
    if isinstance(targets, str):
        targets = str(Url.parse(targets)) + "/" * targets.endswith("/")
    recorder = _Recorder(files)
    fsspec.AbstractFileSystem.copy(recorder, sources, targets, recursive, maxdepth, "raise")
    pairs = [(str(Url.parse(source)), str(Url.parse(target))) for source, target in recorder.pairs]
    refuse_overwriting(pairs)
    return pairs


def refuse_overwriting(pairs: Pairs) -> None:
    sources = {Url.parse(source).identity() for source, _ in pairs}
    sources_by_target: dict[Url, str] = {}
    for source, target in pairs:
        place = Url.parse(target).identity()
        if place in sources:
            raise shutil.SameFileError(f"cannot copy {source} onto {target}, which is a source too")
        if (first := sources_by_target.setdefault(place, source)) != source:
            raise FileExistsError(errno.EEXIST, f"{first} and {source} would both become {target}")


def refuse_moving_inwards(pairs: Pairs) -> None:
    sources = {Url.parse(source).canonical(): source for source, _ in pairs}
    for container, path in (Url.parse(target).canonical() for _, target in pairs):
        while path:
            path = path.rpartition("/")[0]
            if source := sources.get(Url(container, path)):
                raise OSError(errno.EINVAL,
                              f"cannot move {source} into itself; name another folder")


def refuse_moving_links(pairs: Pairs) -> None:
    """A move is a copy and a removal, which would empty the folder that a link leads to."""
    for source, _ in pairs:
        if Url.parse(source).is_local_link():
            raise OSError(errno.ELOOP, f"cannot move the symbolic link {source}; use os.rename")


def refuse_empty_name(paths: Any) -> None:
    """With an empty name, f"{runs}/{name}/" and f"s3://bucket/{name}" stand for all the runs."""
    names = as_text(paths)
    for path in [names] if isinstance(names, str) else names:
        if re.search(r"//$|[^:/]//+[*?[]|s3://[^/]+/$", path):
            raise ValueError(f"will not remove {path}, in which a name seems to be missing; if it "
                             "is meant, leave out the extra slash")


def as_local(paths: Any) -> Any:
    """Local paths, as plain URLs that keep their last slash."""
    if isinstance(paths := as_text(paths), list):
        return [as_local(each) for each in paths]
    path = os.path.abspath(os.path.expanduser(paths.removeprefix("file://")))
    if Url.parse(path).container is not None:
        raise ValueError(f"the local path {paths} would be read as CONTAINER:/PATH; rename it")
    return path + "/" * paths.endswith("/")


def replace_local(path: str, permissions: int | None, chunks: Iterable[Any]) -> None:
    """Writes under a temporary name, so that a failure leaves the old file."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            return device.writelines(chunks)
    folder = os.path.dirname(path := os.path.realpath(path))
    _native.require_outside_versions(encode(folder))
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".railyard-{secrets.token_hex(8)}")
    with suppress(FileNotFoundError):
        permissions = os.stat(path).st_mode & (0o777 if permissions is None else 0o700)
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL,
                         0o666 if permissions is None else 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
            file.flush()
            if permissions is not None:
                os.fchmod(descriptor, permissions)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
