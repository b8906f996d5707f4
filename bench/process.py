"""Runs a command, and asks the kernel what it cost."""

import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_POLL_S = 0.02
_TIMEOUT_S = 3600


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # Never less than this script's own, which a child inherits: about 20 MiB.


class Process:
    def __init__(self, command: "Command", log: IO[bytes]) -> None:
        self._words = command.words
        self._log = log
        self._started = time.monotonic()
        self._child = subprocess.Popen(command.words, env=command.environment,
                                       stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.id = self._child.pid
        self._ended = os.pidfd_open(self._child.pid)

    def wait_until(self, condition: Callable[[], bool]) -> bool:
        """False if the process ends first."""
        while not self._ends_within(_POLL_S):
            if condition():
                return True
        return False

    def wait_for_threads(self) -> list[int]:
        """Waits for the end. Gives the CPU ticks that each thread had used when last seen."""
        ticks = {}
        while not self._ends_within(_POLL_S):
            with suppress(FileNotFoundError, ProcessLookupError):
                for task in Path(f"/proc/{self._child.pid}/task").iterdir():
                    user, system = (task / "stat").read_text().rpartition(")")[2].split()[11:13]
                    ticks[task.name] = int(user) + int(system)
        return list(ticks.values())

    def finish(self) -> Usage:
        """Waits for the end, which must be a success."""
        self._ends_within(_TIMEOUT_S)
        seconds = time.monotonic() - self._started
        _, status, usage = os.wait4(self._child.pid, 0)
        self._child.returncode = os.waitstatus_to_exitcode(status)
        if self._child.returncode != 0:
            last_words = self.output()[-2000:].strip()
            raise CommandFailed(
                f"{shlex.join(self._words)}: status {self._child.returncode}: {last_words}")
        return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)

    def output(self) -> str:
        """Standard output and error together, once the process has ended."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def kill(self) -> None:
        self._child.send_signal(signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._child.wait()
        os.close(self._ended)

    def _ends_within(self, seconds: float) -> bool:
        if select.select([self._ended], [], [], seconds)[0]:
            return True
        if time.monotonic() - self._started >= _TIMEOUT_S:
            raise CommandFailed(f"{shlex.join(self._words)}: still running after {_TIMEOUT_S} s")
        return False


@dataclass(frozen=True)
class Command:
    words: list[str]
    environment: dict[str, str]

    @contextmanager
    def start(self) -> Iterator[Process]:
        """Leaving the block kills the process, as `kill -9` does, if it still runs."""
        with tempfile.TemporaryFile() as log:
            process = Process(self, log)
            try:
                yield process
            finally:
                process.close()

    def run(self) -> Usage:
        with self.start() as process:
            return process.finish()
