"""How each program is asked to move a folder to an S3 store and back. All keep their defaults."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from bench.process import Command
from lab import testbed

Direction = Literal["save", "restore"]
DIRECTIONS: tuple[Direction, ...] = ("save", "restore")

REMOTE = f"{testbed.BUCKET}/bench"
CONTAINER = f"s3://{REMOTE}"


def environment() -> dict[str, str]:
    """The user's RAILYARD_* settings, for tuning, but none of their profiles or proxies."""
    kept = {name: value for name, value in os.environ.items()
            if name == "PATH" or name.startswith("RAILYARD_")}
    return {**kept, **testbed.CREDENTIALS, "HOME": "/nonexistent"}


class Mover(Protocol):
    @property
    def name(self) -> str: ...

    def command(self, direction: Direction, folder: Path, endpoints: tuple[str, ...]) -> Command:
        """A program that takes one endpoint uses the first."""


@dataclass(frozen=True)
class Railyard:
    program: Path
    save_flags: tuple[str, ...] = ()
    name = "railyard"

    def saving(self, *flags: str) -> "Railyard":
        return Railyard(self.program, flags)

    def command(self, direction: Direction, folder: Path, endpoints: tuple[str, ...]) -> Command:
        ends = [str(folder), f"s3://{REMOTE}"]
        words = [*ends, *self.save_flags] if direction == "save" else ends[::-1]
        return Command(
            [str(self.program), direction, *words],
            {**environment(), "S3_ENDPOINT_URIS": ",".join(endpoints)})

    def local(self, *words: object) -> Command:
        """Any command, on containers in folders."""
        return Command([str(self.program), *map(str, words)], environment())

    def versions(self, endpoint: str) -> list[str]:
        """The names of those in CONTAINER, oldest first."""
        command = Command([str(self.program), "versions", CONTAINER, "--json", "--quiet"],
                          {**environment(), "S3_ENDPOINT_URIS": endpoint})
        with command.start() as process:
            process.finish()
            return [version["name"] for version in json.loads(process.output())]


class S5cmd:
    name = "s5cmd"

    def command(self, direction: Direction, folder: Path, endpoints: tuple[str, ...]) -> Command:
        ends = {"save": [f"{folder}/", f"s3://{REMOTE}/"],
                "restore": [f"s3://{REMOTE}/*", f"{folder}/"]}[direction]
        return Command(["s5cmd", "--log", "error", "--endpoint-url", endpoints[0], "cp", *ends],
                       environment())


class Rclone:
    name = "rclone"

    def command(self, direction: Direction, folder: Path, endpoints: tuple[str, ...]) -> Command:
        ends = [str(folder), f":s3:{REMOTE}"]
        return Command(
            ["rclone", "copy", "--config=", "--s3-provider=Minio", "--s3-env-auth",
             "--s3-no-check-bucket", f"--s3-endpoint={endpoints[0]}",
             *(ends if direction == "save" else ends[::-1])],
            environment())


PEERS: tuple[Mover, ...] = (S5cmd(), Rclone())
