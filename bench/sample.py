"""Test data that can be checked without keeping a copy or a list of it."""

import os
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_FILES_PER_FOLDER = 500
_NOISE = random.Random(0).randbytes(2 * MIB)
_STAMP = struct.Struct("<QQ")


class WrongBytes(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    """Files of equal size, filled with noise. Each MiB is stamped with its file and its offset."""

    files: int
    file_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.files * self.file_bytes

    def __str__(self) -> str:
        unit, name = next((unit, name) for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"))
                          if self.file_bytes >= unit)
        size = f"{self.file_bytes / unit:.4g} {name}"
        return size if self.files == 1 else f"{self.files:,} x {size}"

    def scaled(self, factor: float) -> "Sample":
        if self.files > 1:
            return Sample(max(2, round(self.files * factor)), self.file_bytes)
        return Sample(1, max(1, round(self.file_bytes * factor / MIB)) * MIB)

    def path(self, root: Path, index: int) -> Path:
        return root / f"{index // _FILES_PER_FOLDER:03}" / f"{index:06}.bin"

    def write(self, root: Path) -> None:
        for index in range(self.files):
            path = self.path(root, index)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(self._blocks(index))

    def check(self, root: Path) -> None:
        """Raises WrongBytes unless the folder holds these files and no others."""
        found = sum(len(names) for _, _, names in os.walk(root))
        if found != self.files:
            raise WrongBytes(f"{root} holds {found} files, not {self.files}")
        for index in range(self.files):
            with self.path(root, index).open("rb") as file:
                if any(file.read(len(b)) != b for b in self._blocks(index)) or file.read(1):
                    raise WrongBytes(f"{file.name} differs from its source")

    def _blocks(self, index: int) -> Iterator[bytes]:
        for offset in range(0, self.file_bytes, MIB):
            start = (index + offset // MIB) * 4099 % MIB
            length = min(MIB, self.file_bytes - offset) - _STAMP.size
            yield _STAMP.pack(index, offset) + _NOISE[start:start + length]
