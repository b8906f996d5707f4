"""Seeded random operations, on a container and on a plain folder that says what they should do."""

import errno
import os
import random
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness.trees import MIB

# Few names, so that operations meet.
PATHS = ["a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "e", "e/a"]
WHOLE = 16 * MIB


class Posix:
    """What the model does to a folder. Another subject has the same methods."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def open(self, path: str, flags: int) -> int:
        file = os.open(self.root / path, flags | os.O_NOFOLLOW, 0o600)
        if stat.S_ISDIR(os.fstat(file).st_mode):
            os.close(file)
            raise OSError(errno.EISDIR, path)
        return file

    close, sync = staticmethod(os.close), staticmethod(os.fsync)
    truncate = staticmethod(os.ftruncate)

    def read(self, file: int, offset: int, size: int) -> bytes:
        return os.pread(file, size, offset)

    def write(self, file: int, offset: int, pieces: list[bytes]) -> None:
        assert os.pwritev(file, pieces, offset) == sum(map(len, pieces))

    def append(self, file: int, data: bytes) -> None:
        assert os.pwritev(file, [data], 0, os.RWF_APPEND) == len(data)

    def size(self, file: int) -> int:
        return os.fstat(file).st_size

    def stat(self, path: str) -> tuple[int, int]:
        status = os.lstat(self.root / path)
        return status.st_mode, status.st_size

    def list(self, path: str) -> list[str]:
        return os.listdir(self.root / path)

    def mkdir(self, path: str) -> None:
        os.mkdir(self.root / path, 0o700)

    def rmdir(self, path: str) -> None:
        os.rmdir(self.root / path)

    def unlink(self, path: str) -> None:
        os.unlink(self.root / path)

    def rename(self, path: str, to: str) -> None:
        os.rename(self.root / path, self.root / to)

    def symlink(self, path: str, target: str) -> None:
        os.symlink(target, self.root / path)

    def readlink(self, path: str) -> str:
        return os.readlink(self.root / path)

    def chmod(self, path: str, mode: int) -> None:
        os.chmod(self.root / path, mode)


def tree_of(subject: Any, folder: str = "") -> dict[str, object]:
    tree: dict[str, object] = {}
    for name in subject.list(folder):
        path = f"{folder}/{name}".lstrip("/")
        mode, size = subject.stat(path)
        if stat.S_ISDIR(mode):
            tree |= {path: mode, **tree_of(subject, path)}
        elif stat.S_ISLNK(mode):
            tree[path] = subject.readlink(path)
        else:
            tree[path] = mode, size, hash(content_of(subject, path))
    return tree


def content_of(subject: Any, path: str) -> bytes:
    file = subject.open(path, os.O_RDONLY)
    try:
        return bytes(subject.read(file, 0, subject.size(file) + 1))
    finally:
        subject.close(file)


def outcome(call: Callable[[], object]) -> tuple[object, int | None]:
    try:
        return call(), None
    except OSError as error:
        # The file API follows no link, so a dangling one is to it as a file.
        return None, errno.ENOENT if error.errno == errno.ENOTDIR else error.errno


class Trial:
    def __init__(self, model: Path, subject: Any, seed: object) -> None:
        self.model, self.subject = Posix(model), subject
        self.random = random.Random(str(seed))
        self.files: list[tuple[Any, Any]] = []
        self.history = [f"seed {seed}"]

    def run(self, steps: int) -> None:
        try:
            for _ in range(steps):
                self.random.choice([self.open, self.change_name, self.change_name,
                                    *[self.use_file] * 4, self.close, self.look])()
        finally:
            while self.files:
                self.close()
        self.compare()

    def run_in_turns(self, subjects: Sequence[Any], turns: int) -> None:
        """Each turn opens what it uses, and closes it: what another node is sure to see."""
        for _ in range(turns):
            self.subject = self.random.choice(subjects)
            path, other = self.random.sample("abc", 2)
            self.open(path)
            try:
                for _ in range(self.random.randrange(4)):
                    self.use_file()
            finally:
                self.close()
            self.both(content_of, other)
            if self.random.random() < 0.3:
                self.both(*self.random.choice([("rename", path, other), ("unlink", path)]))

    def compare(self) -> None:
        assert tree_of(self.subject) == tree_of(self.model), self.history[-40:]

    def both(self, action: Any, *arguments: object, files: tuple[Any, Any] | None = None) -> Any:
        self.history.append(f"{action} {files or ''} {str(arguments)[:60]}")

        def on(side: int) -> object:
            target = (self.model, self.subject)[side]
            given = (files[side], *arguments) if files else arguments
            return action(target, *given) if callable(action) else getattr(target, action)(*given)
        (wanted, refusal), (got, code) = outcome(lambda: on(0)), outcome(lambda: on(1))
        assert code == refusal, (code, refusal, self.history[-40:])
        same = action == "open" or got == wanted  # Apart, or pytest would explain megabytes.
        assert same, self.history[-40:]
        return None if code else (wanted, got)

    def open(self, path: str | None = None) -> None:
        exclusive = 0 if path else os.O_EXCL  # It may be a second behind another node.
        flags = self.random.choice([0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_TRUNC,
                                    os.O_CREAT | exclusive])
        if pair := self.both("open", path or self.random.choice(PATHS), os.O_RDWR | flags):
            self.files.append(pair)

    def close(self) -> None:
        if self.files:
            self.both("close", files=self.files.pop(self.random.randrange(len(self.files))))

    def amount(self) -> int:
        scale = self.random.choice([10, 5000, 5000, 200_000, MIB + MIB // 2])
        return self.random.choice([self.random.randrange(scale), scale // 4096 * 4096])

    def use_file(self) -> None:
        if not self.files:
            return
        noise = self.random.randbytes
        self.both(*self.random.choice([
            lambda: ("write", self.amount(), [noise(self.amount() + 1)]),
            lambda: ("write", self.amount(), [noise(7), b"", noise(self.amount())]),
            lambda: ("append", noise(self.amount() + 1)),
            lambda: ("read", self.amount(), self.amount()),
            lambda: ("read", 0, WHOLE),
            lambda: ("truncate", self.amount()),
            lambda: (self.random.choice(["size", "sync"]),),
        ])(), files=self.random.choice(self.files))

    def change_name(self) -> None:
        path, other = self.random.choice(PATHS), self.random.choice(PATHS)
        self.both(*self.random.choice([
            ("mkdir", path), ("mkdir", self.random.choice(["d", "d/e", "e"])), ("rmdir", path),
            ("unlink", path), ("rename", path, other), ("rename", path, other),
            ("symlink", path, "nowhere")]))

    def look(self) -> None:
        path = self.random.choice(PATHS)
        if (self.model.root / path).exists() and self.random.random() < 0.5:
            self.both("chmod", path, 0o700 | self.random.randrange(0o100))
        else:
            self.both(content_of, path)

    def spoil_without_closing(self) -> list[Any]:
        """Writes that a crash must undo; the model gets none. Returns the open files."""
        paths = [path for path in PATHS if (self.model.root / path).is_file()]
        files = [self.subject.open(path, os.O_RDWR) for path in paths]
        for file in files:
            self.subject.truncate(file, self.amount())
            self.subject.write(file, self.amount(), [self.random.randbytes(self.amount() + 1)])
        return files
