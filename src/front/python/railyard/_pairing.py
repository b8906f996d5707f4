"""Maps the sources of a copy between fsspec file systems to their targets.

The rules are those of fsspec's manual. fsspec's own implementation differs between versions, and
can skip or swap files without an error.
"""

import errno
import os
import re
from collections.abc import Iterator
from glob import has_magic
from typing import Any

Pairs = list[tuple[str, str]]


def _is_many(names: Any) -> bool:
    return not isinstance(names, (str, os.PathLike))


def listed(names: Any) -> list[str]:
    return [os.fspath(name) for name in (names if _is_many(names) else [names])]


def is_pattern(files: Any, name: str) -> bool:
    """Whether `name` is a glob. A name that exists is taken literally."""
    return has_magic(name) and not files.exists(name)


def tree_at(files: Any, root: str, maxdepth: int | None) -> Iterator[str]:
    """Yields `root` and the paths below it. Raises if a folder cannot be listed."""
    yield root
    if maxdepth == 0 or not files.isdir(root):
        return
    for entry in files.ls(root, detail=True):
        if entry["type"] == "file":
            yield entry["name"]
        else:
            yield from tree_at(files, entry["name"], None if maxdepth is None else maxdepth - 1)


def _roots(origin: Any, source: str, target: str, is_into: bool, recursive: bool) -> Pairs:
    name = origin._strip_protocol(source)
    if is_pattern(origin, name):
        matches = [each for each in origin.glob(name) if recursive or not origin.isdir(each)]
        if not matches:
            raise FileNotFoundError(errno.ENOENT, "nothing matches", source)
        folder = re.split(r"[*?[]", name)[0].rpartition("/")[0]
        return [(each, target + each.removeprefix(folder)) for each in matches]
    if is_into and not (source.endswith("/") and origin.isdir(name)):
        target += "/" + name.rpartition("/")[2]
    return [(name, target)]


def pair_up(origin: Any, sources: Any, destination: Any, targets: Any, recursive: bool,
            maxdepth: int | None) -> Pairs:
    """Each file and folder with its new name; a folder comes before what it holds."""
    if _is_many(targets):
        roots = [(origin._strip_protocol(source), destination._strip_protocol(target))
                 for source, target in zip(listed(sources), listed(targets), strict=True)]
    else:
        target = destination._strip_protocol(os.fspath(targets))
        is_into = _is_many(sources) or os.fspath(targets).endswith("/") or destination.isdir(target)
        roots = [pair for source in listed(sources)
                 for pair in _roots(origin, source, target, is_into, recursive)]

    sources_by_target: dict[str, str] = {}
    for root, new_root in roots:
        if origin.info(root)["type"] == "directory" and not recursive:
            raise IsADirectoryError(errno.EISDIR, f"{root} is a folder; give recursive=True")
        for name in tree_at(origin, root, maxdepth):
            new_name = new_root + name.removeprefix(root)
            if (first := sources_by_target.setdefault(new_name, name)) != name:
                raise FileExistsError(errno.EEXIST,
                                      f"{first} and {name} would both become {new_name}")
    return [(source, target) for target, source in sources_by_target.items()]
