"""Runs scripts that use the build's Python package, each in an interpreter of its own."""

import json
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.command import Job, Railyard, Word
from harness.needs import need

_PRELUDE = """\
import errno, hashlib, json, os, sys, railyard
from pathlib import Path
from contextlib import contextmanager
args = sys.argv[1:]
def say(value): os.write(1, json.dumps(value).encode() + b"\\n")
@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind}")
"""


@dataclass(frozen=True)
class Python:
    """A script has `args`, `say(value)` and `raises(kind, text)`."""

    command: Railyard

    @classmethod
    def beside(cls, railyard: Railyard) -> "Python":
        packages = Path(railyard.executable).parents[1] / "python"
        need(any(packages.glob("railyard/_native*.so")), "the Python package")
        return cls(replace(railyard, executable=sys.executable).with_env(PYTHONPATH=str(packages)))

    def via(self, *endpoints: object) -> "Python":
        return Python(self.command.via(*endpoints))

    def start(self, script: str, *args: Word) -> Job:
        return self.command.start("-c", _PRELUDE + textwrap.dedent(script), *args)

    def __call__(self, script: str, *args: Word) -> list[Any]:
        """Returns what the script has said."""
        return said_by(self.start(script, *args))


def said_by(job: Job) -> list[Any]:
    return [json.loads(line) for line in job.finish().stdout.splitlines()]
