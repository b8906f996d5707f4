"""The workers of a collective transfer, each a process on a node of its own."""

import json
import os
import re
import signal
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.command import PATIENCE_S, Exit, Job, Railyard, Word, stop_tracing
from harness.places import Place


class Crew:
    """Starts the `ranks`, all by default. `odd` gives some of them another environment."""

    def __init__(self, railyard: Railyard, *words: Word, size: int = 3,
                 ranks: Iterable[int] | None = None, odd: Mapping[int, Railyard] = {}) -> None:
        self.size = size
        self.jobs: dict[int, Job] = {}
        for rank in range(size) if ranks is None else ranks:
            self.start(rank, odd.get(rank, railyard), *words)

    def start(self, rank: int, railyard: Railyard, *words: Word) -> Job:
        node = railyard.environment.get("RAILYARD_NODE", f"node{rank}")
        self.jobs[rank] = railyard.with_env(RAILYARD_NODE=node).start(
            *words, "--collective", f"--rank={rank}", f"--size={self.size}", "--json")
        return self.jobs[rank]

    def wait_for_members(self, place: Place, below: str = "") -> None:
        """Until all that were started have joined a launch, which must be unable to end."""
        for rank, job in self.jobs.items():
            job.wait_until(lambda: any(f"/members/{rank}/" in path for path in place.paths(below)))

    def wait_for_the_plan(self, place: Place) -> None:
        """Until the leader of a copy has published it, so that no worker walks the source again."""
        next(iter(self.jobs.values())).wait_until(
            lambda: any(path.endswith("/results/all-brief/result") for path in place.paths()))

    def release(self) -> None:
        """Lets those go on that are `held_at` a file."""
        for job in self.jobs.values():
            # Until strace has started the command, there may be no tracer to stop.
            name = Path(f"/proc/{job.process.pid}/comm")
            job.wait_until(lambda: job.process.poll() is not None or name.read_text() != "strace\n")
            stop_tracing(job)

    def kill(self, *ranks: int) -> None:
        """All by default."""
        jobs = [self.jobs.pop(rank) for rank in ranks or list(self.jobs)]
        for job in jobs:
            job.process.kill()
            stop_tracing(job)
        for job in jobs:
            job.finish(-signal.SIGKILL)

    def stop(self, rank: int) -> Job:
        """Returns once all its threads have stopped. The worker is the caller's from here on."""
        job = self.jobs.pop(rank)
        job.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, job.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return job

    def succeeds(self) -> list[Any]:
        """Returns the workers' reports, which must tell of one and the same result."""
        results = [job.finish() for job in self.jobs.values()]
        assert not any("could not" in result.stderr for result in results), results
        reports = [json.loads(result.stdout) for result in results]
        names = {str(report.get("versions") or report["version"]) for report in reports}
        assert len(names) == 1, reports
        return reports

    def fails(self, *codes: Exit) -> str:
        """Returns the message. All must have the same code and the same cause.

        They may name different ranks: one that starts too late for the launch meets the cause anew.
        """
        results = [job.finish(None) for job in self.jobs.values()]
        assert all(result.code in codes for result in results), results
        assert len({(result.code, re.sub(r"^railyard: rank \d+ on \w+:", "", result.message))
                    for result in results}) == 1, results
        return results[0].message


def traced(railyard: Railyard, log: Word, *options: Word) -> Railyard:
    """Under strace, which stays out of the way: signals and the exit code are the command's."""
    return railyard.under("strace", "-DD", "-f", "-qq", "-o", log, *options)


def on_reading(railyard: Railyard, file: Path, effect: str) -> Railyard:
    """The effect, such as signal=SIGKILL or error=EIO, meets each thread's reads of the file."""
    return traced(railyard, "/dev/null", "-P", file, "-e", f"inject=pread64:{effect}")


def held_at(railyard: Railyard, *files: Path) -> Railyard:
    """Reads of the files block until stop_tracing(). The other threads go on showing life."""
    paths = [word for file in files for word in ("-P", str(file))]
    return traced(railyard, "/dev/null", *paths, "-e", "inject=pread64:delay_enter=600s")


def wake(job: Job, code: Exit = Exit.OK) -> str:
    """Keeps it awake until it ends. Returns its standard error."""
    deadline = time.monotonic() + PATIENCE_S
    while job.process.poll() is None and time.monotonic() < deadline:
        job.process.send_signal(signal.SIGCONT)
        time.sleep(0.02)
    return job.finish(code).stderr


def moved(reports: list[Any]) -> int:
    return sum(report["moved_bytes"] for report in reports)


def litter(place: Place, container: str = "box") -> list[str]:
    """Bookkeeping and temporary files."""
    marks = ("/.railyard/work/", "/.railyard-", "/.new-")
    return [path for path in place.paths(f"{container}/") if any(mark in path for mark in marks)]


def receipts(place: Place) -> int:
    """How many batches are noted as done. A part of a large file is a batch."""
    return sum("/receipts/0-" in path for path in place.paths())


def log_records(place: Place, container: str = "box") -> int:
    return len(place.paths(f"{container}/.railyard/log/"))
