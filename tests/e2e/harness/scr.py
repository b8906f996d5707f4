"""Jobs that call scr.h, and what the tests ask about them."""

from pathlib import Path

from lab.job import Job, Outcome, Step
from lab.states import States


def only(rank: int, words: str) -> Step:
    return lambda each: words if each == rank else ""


def restarts_from(job: Job, states: States, name: str, label: str = "") -> Outcome:
    outcome = job.succeed(states.restart())
    assert outcome.answers("have") == [name], outcome.messages
    assert states.came_back(label or name)
    return outcome


def flip_a_bit(file: Path) -> None:
    """In place, as a failing device does."""
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.chmod(0o600)
    file.write_bytes(content)
