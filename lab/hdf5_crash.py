"""Kills hdf5_writer.py at a random moment, and sees what its files hold."""

import random
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

WRITER = Path(__file__).with_name("hdf5_writer.py")


class WriterFailed(Exception):
    pass


def kill_at_random(python: str, environment: Mapping[str, str], folder: Path,
                   seed: int) -> dict[str, int]:
    """Returns the last step that the writer saw flushed, for each file."""
    chance = random.Random(seed)
    with subprocess.Popen([python, WRITER], env=environment, cwd=folder, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as writer:
        assert writer.stdout and writer.stderr
        writer.stdout.readline()
        # The moment scales with the machine: it falls within as long again as the run has taken.
        begun = time.monotonic()
        lines = [writer.stdout.readline() for _ in range(chance.randint(2, 8))]
        time.sleep(chance.random() * (time.monotonic() - begun))
        writer.kill()
        lines += writer.stdout
        if writer.wait() != -9:
            raise WriterFailed(writer.stderr.read())
    return {name: int(step) for name, step in map(str.split, lines)}


def are_as_flushed(folder: Path, flushed: Mapping[str, int]) -> bool:
    """A flush may have been committed just before the kill, and not have returned."""
    from lab.hdf5_writer import step_in
    return all(step_in(str(folder / name)) in (step, step + 1) for name, step in flushed.items())
