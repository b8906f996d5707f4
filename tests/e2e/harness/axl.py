"""A C program that makes AXL's calls, built as a user builds one. See axl/caller.c."""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from harness.command import Job, Railyard
from harness.installing import install
from harness.places import Prefix
from lab.job import OPEN_MPI
from lab.testbed import BUCKET, SIGNED_CURL

SOURCE = Path(__file__).parents[1] / "axl/caller.c"


def build_caller(folder: Path, *compiler: str) -> Path:
    flags = install(folder, "railyard-axl")
    subprocess.check_call([*compiler, "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror",
                           SOURCE, "-o", folder / "caller", *flags])
    return folder / "caller"


@dataclass(frozen=True)
class Caller:
    """A script is the calls after AXL_Init."""

    command: Railyard
    ranks: int = 1

    def with_env(self, **variables: str) -> "Caller":
        return replace(self, command=self.command.with_env(**variables))

    def via(self, endpoint: object) -> "Caller":
        return replace(self, command=self.command.via(endpoint))

    def on(self, ranks: int) -> "Caller":
        return Caller(self.command.with_env(**OPEN_MPI).under("mpirun", "-n", str(ranks)), ranks)

    def start(self, script: str) -> Job:
        return self.command.with_env(RAILYARD_QUIET="1").start("init", *script.split())

    def outcome(self, job: Job) -> tuple[list[int], list[str]]:
        """The codes, which all ranks must agree on, and the lines on standard error."""
        result = job.finish()
        lines = result.text.splitlines()
        assert lines == lines[:1] * self.ranks, result
        initialized, *codes = map(int, lines[0].split())
        assert initialized == 0, result
        return codes, result.stderr.splitlines()

    def run(self, script: str) -> tuple[list[int], list[str]]:
        return self.outcome(self.start(script))

    def succeeds(self, script: str) -> None:
        codes, messages = self.run(script)
        assert set(codes) == {0} and messages == [], (codes, messages)

    def fails(self, script: str) -> str:
        """The last call alone must fail, with one line, which is returned."""
        (*before, last), messages = self.run(script)
        assert not any(before) and last != 0 and len(messages) == 1, (before, last, messages)
        return messages[0]


def open_uploads(place: Prefix) -> int:
    listing = subprocess.check_output([*SIGNED_CURL, f"{place.server.url}/{BUCKET}?uploads="])
    return listing.count(f"<Key>{place.prefix}/".encode())
