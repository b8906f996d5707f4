"""Runs the real command, in an environment that holds only what a test puts there."""

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

from lab.testbed import SECRET_KEY

PATIENCE_S = 120
# For a test of the timeout itself. It also applies to the requests that are meant to succeed.
EXPIRING_TIMEOUT = "--transaction-timeout=8"
HEALTH = r"(?:rail|endpoint|path from) .* is (?:sick \(health \d+\): .*|healthy again)\n"
HEALTH_NOTICE = re.compile(f"railyard: {HEALTH}")
# What strace says when a command is killed while one of its calls is held back.
_TRACER_NOTICE = re.compile(r"strace: dispatch_event: .*\n")

Word = str | os.PathLike[str]


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    INVALID = 2
    NOT_FOUND = 3
    CONFLICT = 4
    DENIED = 5
    DAMAGED = 6
    UNAVAILABLE = 7
    NO_SPACE = 8
    SOURCE_CHANGED = 9
    OUTCOME_UNKNOWN = 10
    UNSUPPORTED = 11
    INTERRUPTED = 130
    CLOSED_PIPE = 141
    TERMINATED = 143


@dataclass(frozen=True)
class Result:
    code: int
    stdout: bytes
    stderr: str  # Without notices of health, for which a busy machine is cause enough.
    health: list[str]

    @property
    def text(self) -> str:
        return self.stdout.decode()

    @property
    def message(self) -> str:
        """A failure's message, which comes after any notices."""
        return self.stderr.splitlines()[-1]


@dataclass(frozen=True)
class Job:
    process: "subprocess.Popen[bytes]"

    def finish(self, expected: int | None = Exit.OK) -> Result:
        """Waits, and checks the exit code and what must hold for every run."""
        stdout, stderr = self.process.communicate(timeout=PATIENCE_S)
        said = _TRACER_NOTICE.sub("", (stderr or b"").decode())
        result = Result(self.process.returncode, stdout or b"", HEALTH_NOTICE.sub("", said),
                        HEALTH_NOTICE.findall(said))
        assert expected in (None, result.code), f"{self.process.args!r} gave {result}"[-4000:]
        assert all(line.startswith("railyard: ") for line in result.stderr.splitlines()), result
        assert SECRET_KEY not in said and SECRET_KEY.encode() not in result.stdout
        return result

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Fails if the command ends first."""
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if self.process.poll() is not None and not condition():
                raise AssertionError(f"it ended too soon: {self.finish(None)}")
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.01)


def stop_tracing(job: Job) -> None:
    """Even a killed command cannot end while strace holds one of its calls back."""
    if job.process.poll() is not None:
        return
    status = Path(f"/proc/{job.process.pid}/status").read_text()
    if tracer := int(status.split("TracerPid:")[1].split()[0]):
        with suppress(ProcessLookupError):
            os.kill(tracer, signal.SIGKILL)


@dataclass(frozen=True)
class Railyard:
    executable: str
    environment: Mapping[str, str]
    wrapper: Sequence[Word] = ()
    jobs: list[Job] = field(default_factory=list)

    def with_env(self, **variables: str | None) -> "Railyard":
        """None unsets a variable."""
        merged: dict[str, str | None] = {**self.environment, **variables}
        return replace(self, environment={k: v for k, v in merged.items() if v is not None})

    def via(self, *endpoints: object) -> "Railyard":
        return self.with_env(S3_ENDPOINT_URIS=",".join(map(str, endpoints)))

    def without_timeout(self) -> "Railyard":
        """A request that a test holds back outlasts the test."""
        return self.with_env(RAILYARD_TRANSACTION_TIMEOUT="600")

    def without_hedging(self) -> "Railyard":
        """However late a reply is, no request is sent twice and no path is rated sick."""
        return self.without_timeout().with_env(RAILYARD_RETRY_COUNT="0",
                                               RAILYARD_HEALTH_SENSITIVITY="0")

    def under(self, *wrapper: Word) -> "Railyard":
        """The wrapper must exec the command, so that signals reach it."""
        return replace(self, wrapper=[*self.wrapper, *wrapper])

    def start(self, *words: Word, stdout: int = subprocess.PIPE,
              stderr: int = subprocess.PIPE) -> Job:
        self.jobs.append(Job(subprocess.Popen(
            [*self.wrapper, self.executable, *words], env=self.environment,
            cwd=self.environment["HOME"], stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)))
        return self.jobs[-1]

    def __call__(self, *words: Word, code: int | None = Exit.OK) -> Result:
        return self.start(*words).finish(code)

    def json(self, *words: Word, code: int | None = Exit.OK) -> Any:
        return json.loads(self("--json", *words, code=code).stdout)

    def fails(self, code: int, *words: Word) -> str:
        """Returns the message, having checked that it is all that the command prints."""
        result = self("--quiet", *words, code=code)
        assert result.stdout == b"" and len(result.stderr.splitlines()) == 1, result
        assert result.health == []
        return result.message

    def version_names(self, container: Word) -> list[str]:
        """Empty too if there is no container."""
        result = self("versions", "--json", container, code=None)
        assert result.code in (Exit.OK, Exit.NOT_FOUND), result
        return [version["name"] for version in json.loads(result.stdout or b"[]")]

    def kill_leftovers(self) -> None:
        for job in self.jobs:
            with job.process:
                job.process.kill()
                stop_tracing(job)
