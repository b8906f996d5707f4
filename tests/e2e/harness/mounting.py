"""Mounts that are gone when a test ends, however it ends.

A child process closes the descriptors that it inherits, which commits their files. So a test that
holds uncommitted writes starts no program.
"""

import os
import re
import select
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import pytest

from harness.command import HEALTH, PATIENCE_S, Railyard, Word
from harness.hosts import processes_in, program
from harness.needs import need


def mounts_below(folder: Path) -> list[Path]:
    # Only a newline ends a line: another test's mount may have a carriage return in its name.
    lines = os.fsdecode(Path("/proc/self/mounts").read_bytes()).split("\n")[:-1]
    paths = [Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[1]))
             for line in lines]
    return sorted(path for path in paths if path.is_relative_to(folder))


def need_fuse(railyard: Railyard) -> None:
    need((Path(railyard.executable).parents[1] / "libexec/railyard-fuse").exists(), "libfuse")
    program("fusermount3")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs the right to use /dev/fuse")


def signal_and_wait(process: int, number: int) -> None:
    with suppress(ProcessLookupError), open(os.pidfd_open(process), "rb", buffering=0) as ended:
        signal.pidfd_send_signal(ended.fileno(), number)
        assert select.select([ended], [], [], PATIENCE_S)[0]


_numbers = count()


@dataclass(frozen=True)
class Mounter:
    """Looks after every mount below `home` whose folder was given as an absolute path."""

    railyard: Railyard
    home: Path

    def __call__(self, container: Word, *flags: Word, at: Path | None = None) -> Path:
        folder = at or self.home / f"mount-{next(_numbers)}"
        self.railyard("mount", container, folder, *flags)
        return folder

    def via(self, endpoint: object) -> "Mounter":
        return replace(self, railyard=self.railyard.via(endpoint))

    def daemons(self, folder: Path | None = None) -> list[int]:
        start = f"railyard-fuse mount {folder} " if folder else f"railyard-fuse mount {self.home}/"
        return [int(process.name) for process, line in processes_in(self.home).items()
                if start in line]

    def kill(self, folder: Path, number: int = signal.SIGKILL) -> None:
        (daemon,) = self.daemons(folder)
        signal_and_wait(daemon, number)

    def log(self) -> str:
        """Without notices of health, for which a busy machine is cause enough."""
        text = "".join(map(Path.read_text, self.home.glob(".local/state/railyard/mount-*.log")))
        return re.sub(rf"(?m)^\S+ [^:]*: {HEALTH}", "", text)

    def clear_away(self) -> None:
        for daemon in self.daemons():
            signal_and_wait(daemon, signal.SIGKILL)
        for folder in reversed(mounts_below(self.home)):
            subprocess.run(["fusermount3", "-uz", folder], check=True)
