"""What a job's ranks checkpoint, and the steps that write it and read it back."""

import random
import shlex
from dataclasses import dataclass
from pathlib import Path

CHECKPOINT, OUTPUT = 1, 2


@dataclass(frozen=True)
class States:
    """Each rank has one file in a dataset, of noise that depends on the rank and on a label."""

    folder: Path
    sizes: tuple[int, ...]

    def content(self, label: str, rank: int) -> bytes:
        return random.Random(f"{label} {rank}").randbytes(self.sizes[rank])

    def load(self, label: str) -> str:
        for rank in range(len(self.sizes)):
            (self.folder / f"source-{label}-{rank}").write_bytes(self.content(label, rank))
        return f"load {self._word(f'source-{label}-@')}"

    def write(self, name: str, label: str = "", file: str = "", flags: int = CHECKPOINT) -> str:
        """The label is by default the name, and the file NAME/state-RANK."""
        return (f"{self.load(label or name)} start {name} {flags} "
                f"write {file or f'{name}/state-@'} complete")

    def read(self, file: str = "state-@", copy: str = "@") -> str:
        return f"read {file} {self._word(f'copy-{copy}')}"

    def restart(self, file: str = "state-@") -> str:
        return f"have start-restart {self.read(file)} complete-restart"

    def came_back(self, label: str) -> bool:
        """Whether every rank's file was read as it was written. Removes the copies."""
        matches = []
        for rank in range(len(self.sizes)):
            copy = self.folder / f"copy-{rank}"
            matches.append(copy.exists() and copy.read_bytes() == self.content(label, rank))
            copy.unlink(missing_ok=True)
        return all(matches)

    def _word(self, name: str) -> str:
        return shlex.quote(str(self.folder / name))
