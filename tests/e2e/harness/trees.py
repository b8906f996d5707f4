"""Trees of files to move, and a way to compare them."""

import hashlib
import os
import random
import stat
from collections.abc import Mapping
from pathlib import Path

from harness.places import Folder

MIB = 1 << 20
PART_BYTES = 5 * MIB

NOT_UTF8 = os.fsdecode(b"caf\xe9")

# Each of these breaks a careless URL, signature, XML parser or command line.
NAMES_FOR_ANY_STORE = [
    "a b", " edges ", "a+b", "100%", "%2F", "a&b=c", "what?", "#1", "<x>'\"", "-r", "[a,b]", "*",
    "a~2", "dot.", "...", ".hidden", "a:b;c@d", "naïve-日本語-🚂", "e\u0301", "\u00e9",
]
NAMES_FOR_POSIX_ONLY = [NOT_UTF8, "new\nline", "bell\a\x1b[31m", "back\\slash", "n" * 255]


def noise(size: int, seed: object = 0) -> bytes:
    return random.Random(str(seed)).randbytes(size)


def make_tree(root: Path, files: Mapping[str, bytes]) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    Folder(root).fill(files)
    return root


def make_plain_tree(root: Path) -> Path:
    """Only what a bucket of plain objects can hold."""
    return make_tree(root, {
        **{f"names/{name}": name.encode() for name in NAMES_FOR_ANY_STORE},
        "empty": b"",
        "a/b/c/d/deep": b"deep",
        "a.b": b"sorts between a and a/",
        "one-block": noise(MIB),
        "in-parts": noise(2 * PART_BYTES + MIB + 1),
    })


def make_awkward_tree(root: Path) -> Path:
    """All that a version keeps."""
    make_plain_tree(root)
    make_tree(root, {f"odd/{name}": os.fsencode(name) for name in NAMES_FOR_POSIX_ONLY})
    make_tree(root, {f"{NOT_UTF8}/inside": b"x", "/".join(["long" * 50] * 6): b"over 1,024 bytes"})
    make_tree(root, {"script": b"#!/bin/sh\n", "secret": b"s", "sealed/file": b"read only"})
    (root / "hollow/inner").mkdir(parents=True)
    for name, target in {"to-file": "empty", "to-folder": "a/b", "dangling": "/no/such/file",
                         "loop": "loop", "to-odd": NOT_UTF8}.items():
        (root / name).symlink_to(target)
    for name, mode in {"script": 0o755, "secret": 0o600, "sealed/file": 0o444, "sealed": 0o555,
                       "hollow": 0o1770}.items():
        (root / name).chmod(mode)
    for index, path in enumerate(_walk(root)):
        time_ns = 1_600_000_000_123_456_789 + index * 1_000_000_007
        os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)
    return root


def contents(root: Path) -> dict[str, str]:
    """For each path, a digest of the file, the target of the link, or "folder"."""
    return {str(path.relative_to(root)): _content(path) for path in _walk(root)}


def snapshot(root: Path) -> dict[str, tuple[str, str, int]]:
    """The contents, with modes and times."""
    return {name: (content, stat.filemode((root / name).lstat().st_mode),
                   (root / name).lstat().st_mtime_ns)
            for name, content in contents(root).items()}


def totals(root: Path) -> tuple[int, int]:
    """The number of regular files, and their bytes."""
    sizes = [info.st_size for info in map(os.lstat, _walk(root)) if stat.S_ISREG(info.st_mode)]
    return len(sizes), sum(sizes)


def flip_bit(content: bytes) -> bytes:
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1:]


def _walk(root: Path) -> list[Path]:
    return [Path(folder, name) for folder, folders, files in os.walk(root)
            for name in folders + files]


def _content(path: Path) -> str:
    if path.is_symlink():
        return f"-> {os.readlink(path)}"
    if path.is_dir():
        return "folder"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()
