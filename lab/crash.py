"""Kills a job at a random moment, wipes nodes, and sees what comes back."""

import random
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lab.job import Job, JobFailed
from lab.states import States

# The nodes that each scheme may lose, of one set.
TOLERANCE = {"SINGLE": 0, "PARTNER": 1, "XOR": 1, "RS": 2}
_CHECKPOINTS = 6


class CheckpointLost(Exception):
    pass


@dataclass(frozen=True)
class Crash:
    scheme: str
    scavenged: bool
    was_busy: bool  # False if the job had written all its checkpoints when it was killed.


def crash_and_restart(job: Job, railyard: Path, seed: int) -> Crash:
    """Raises CheckpointLost unless the last protected checkpoint, or a later one, comes back.

    Any eight seeds in a row give each scheme, with and without a scavenge. Any sixteen also give
    each with and without threads.
    """
    chance = random.Random(seed)
    scheme = list(TOLERANCE)[seed % len(TOLERANCE)]
    scavenged = seed // len(TOLERANCE) % 2 == 1
    nodes = list(job.nodes)
    states = States(job.folder, tuple(chance.randrange(2 << 20) for _ in nodes))
    job = job.with_env(SCR_CACHE_BYPASS="0", SCR_COPY_TYPE=scheme, SCR_FLUSH=chance.choice("0123"),
                       SCR_FLUSH_ASYNC=chance.choice("011"))
    has_threads = seed // len(TOLERANCE) // 2 % 2 == 1
    if has_threads:
        job = job.with_env(DRIVER_THREADS="1")
    completed = _kill_at_random(job, states, chance, has_threads or scheme == "SINGLE")

    lost = chance.sample(nodes, TOLERANCE[scheme])
    job.wipe(lost)
    if scavenged:
        _scavenge(job, railyard, [node for node in nodes if node not in lost])
        job.wipe(nodes)
    nodes = [f"new-{node}" if node in lost else node for node in nodes]
    chance.shuffle(nodes)

    outcome = job.on(nodes).run("init", states.restart(), "finalize")
    name = outcome.answers("have")[0]
    if any(outcome.failures) or int(name[1:]) < completed or not states.came_back(name):
        raise CheckpointLost(f"seed {seed}, {scheme}: c{completed} was complete, {lost} were lost, "
                             f"and '{name}' came back: {outcome.failures} {outcome.messages}")
    return Crash(scheme, scavenged, completed < _CHECKPOINTS)


def _kill_at_random(job: Job, states: States, chance: random.Random, is_deferred: bool) -> int:
    """Returns the number of checkpoints that any rank knows to be protected. If that is deferred to
    the background, it is known once the next has started."""
    steps = [states.write(f"c{number + 1}") for number in range(_CHECKPOINTS)]
    with job.start("init", *steps, "await never") as run:
        # The moment scales with the machine: it falls within as long again as the run has taken.
        run.wait_for("init")
        begun = time.monotonic()
        run.wait_for("complete", chance.randint(1, _CHECKPOINTS // 2) + is_deferred)
        time.sleep(chance.random() * (time.monotonic() - begun))
        outcome = run.kill()
    # A rank that outlives another by an instant may see MPI fail.
    if any(failures[:-1] for failures in outcome.failures):
        raise JobFailed(f"{outcome.failures} failed: {outcome.messages}")
    verb = "start" if is_deferred else "complete"
    return max(sum(call.verb == verb and call.code == 0 for call in calls)
               for calls in outcome.ranks) - is_deferred


def _scavenge(job: Job, railyard: Path, nodes: list[str]) -> None:
    with ExitStack() as running:
        workers = [running.enter_context(subprocess.Popen(
            [railyard, "scavenge", job.cache(node), job.prefix, f"--node={node}", "--wait=1"],
            env=job.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
            for node in nodes]
        reports = [worker.communicate()[0] for worker in workers]
    if any(worker.returncode != 0 for worker in workers):
        raise CheckpointLost(f"the scavenge of {job.folder} failed: {reports}")
