"""Jobs that die with their checkpoints in the cache, and the workers that rescue those."""

import tempfile
from pathlib import Path
from typing import Any

from harness.command import Exit, Railyard, Result, Word
from lab.job import Job
from lab.states import States

ALL_COME = "--wait=100"
# After stop_waiting(), the ranks of a worker that is slow to deliver may be rebuilt too.
RANKS_AROUND_2 = "2|1-2|2-3|1-3"


def die_after(job: Job, *datasets: str) -> None:
    """Each of the datasets is the steps that write one. Asking for a restart waits until the last
    is protected."""
    with job.start("init", *datasets, "have", "await /never") as run:
        run.wait_for("have")
        assert not any(run.kill().failures)


def scavenge(railyard: Railyard, job: Job, container: Word, *flags: str, nodes: str = "abcd",
             code: Exit = Exit.OK) -> list[Result]:
    """A worker on each node, all at once."""
    workers = [railyard.with_env(RAILYARD_NODE=node).start(
        "scavenge", job.cache(node), container, *flags) for node in nodes]
    return [worker.finish(code) for worker in workers]


def stop_waiting(railyard: Railyard, cache: Path, container: Word) -> None:
    """A lone worker gives the other nodes up.

    Later workers then rebuild what they lack at once, so they can run with ALL_COME.
    """
    railyard("scavenge", cache, container, "--wait=1", code=Exit.DAMAGED)


def fates(report: Any) -> dict[str, str]:
    return {dataset["name"]: dataset["fate"] for dataset in report["datasets"]}


def holds(railyard: Railyard, container: Word, states: States, name: str) -> bool:
    """Whether the version has every rank's file, byte for byte."""
    with tempfile.TemporaryDirectory() as folder:
        railyard("restore", container, folder, "--name", name)
        return all(Path(folder, name, f"state-{rank}").read_bytes() == states.content(name, rank)
                   for rank in range(len(states.sizes)))
