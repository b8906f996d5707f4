"""An MPI job's checkpoints: how long they hold it, their rescue, and whether they come back."""

import shlex
import shutil
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.cluster import CHECKPOINT, Leg, fresh_lab, one_link
from bench.figures.crew import four_workers, judge_shared
from bench.movers import REMOTE, environment
from bench.plan import MEMORY, CannotRun, Plan, Readings, scratch, written
from bench.process import Command
from bench.report import Row, Target
from bench.sample import MIB, Sample
from lab.crash import CheckpointLost, crash_and_restart
from lab.job import Job, JobFailed

_THREADS = ", with MPI_THREAD_MULTIPLE"
_ALLOWED = {"SINGLE": 1.2, "XOR": 2.5, "RS": 3.5,
            **{scheme + _THREADS: 1.3 for scheme in ("SINGLE", "XOR", "RS")}}
_ROUNDS = 5


def checkpoint(plan: Plan) -> Iterator[Row]:
    """How long a checkpoint into tmpfs holds four ranks, over the writing alone."""
    sample = Sample(1, 128 * MIB).scaled(plan.scale)

    def trial(scheme: str, source: Path) -> Readings:
        with scr_job(plan) as job:
            # The pause stands for computing. A virtual machine gives free pages back meanwhile, so
            # an untimed write comes first, or the plain one alone would pay for getting them again.
            rounds = ("write plain-@ unlink plain-@ clock write plain-@ clock unlink plain-@ "
                      f"clock start c{number} 1 write c{number}/@ complete clock pause 999999"
                      for number in range(_ROUNDS))
            if scheme.endswith(_THREADS):
                job = job.with_env(DRIVER_THREADS="1")
            outcome = job.with_env(SCR_COPY_TYPE=scheme.removesuffix(_THREADS)).succeed(
                load_step(sample, source, 0), *rounds)
        times = [float(answer) for answer in outcome.answers("clock")]
        spans = [end - start for start, end in zip(times[0::2], times[1::2])]
        return {"writing": statistics.median(spans[0::2]), "held": statistics.median(spans[1::2])}

    with written(sample, MEMORY, copies=20) as source:
        readings = plan.medians({scheme: partial(trial, scheme, source) for scheme in _ALLOWED})
    for scheme, allowed in _ALLOWED.items():
        writing, held = readings[scheme]["writing"], readings[scheme]["held"]
        yield Target("at most", allowed, "{:.2f}x").judge(
            f"checkpoint 4 x {sample}, {scheme}", held / writing,
            f"{held:.3f} s to start, write and complete; {writing:.3f} s to write")


def scavenge(plan: Plan) -> Iterator[Row]:
    """Four workers, with one rail each, rescue a shared cache."""
    link = one_link()["save"]
    samples = {"files": Sample(512, MIB).scaled(plan.scale),
               "one file": CHECKPOINT.scaled(plan.scale)}

    def trial(sample: Sample) -> Readings:
        with (fresh_lab() as (lab, counters), written(sample, MEMORY, copies=5) as source,
              scr_job(plan) as job):
            job = replace(job, shared_cache=True, wrapper=lab.on_client).with_env(
                **lab.environment, RAILYARD_CONTAINER=f"s3://{REMOTE}")
            job.succeed("start c 1", partial(_share_of_writing, sample, source), "complete")
            leg = Leg(lab, counters, "save", Command(
                [str(plan.program), "scavenge", str(job.cache("")), f"s3://{REMOTE}"],
                {**environment(), **lab.environment}))
            with four_workers(leg, collective=False) as (workers, finish):
                seconds = finish(workers)
            carried = leg.carried() / link.framing

            lab.control("reset", "10000")
            restore = plan.railyard.command("restore", job.folder / "restored", lab.endpoints)
            Leg(lab, counters, "restore", restore).command.run()
            sample.check(job.folder / "restored")
        return {"share": sample.total_bytes / seconds / (4 * link.bytes_per_second),
                "bytes": carried / sample.total_bytes}

    readings = plan.medians({name: partial(trial, sample) for name, sample in samples.items()})
    for name, sample in samples.items():
        what = f"scavenge {sample} from a shared cache, four workers with a rail each"
        yield from judge_shared(what, 0.90, link, readings[name]["share"], readings[name]["bytes"])


def crashes(plan: Plan) -> Iterator[Row]:
    """200 seeded jobs are killed, and lose as many nodes as their scheme allows."""
    runs = max(1, round(200 * plan.scale))
    survived = []
    for seed in range(runs):
        with scr_job(plan) as job:
            try:
                survived.append(crash_and_restart(job, plan.program, seed))
            except (CheckpointLost, JobFailed) as failure:
                print(f"  seed {seed}: {failure}", file=sys.stderr)
    yield Target("at least", runs, "{:.0f}").judge(
        "killed jobs whose last checkpoint came back", len(survived),
        f"{sum(crash.was_busy for crash in survived)} were still checkpointing, "
        f"{sum(crash.scavenged for crash in survived)} were scavenged")


@contextmanager
def scr_job(plan: Plan) -> Iterator[Job]:
    """It uses the cache, and flushes nothing."""
    driver = plan.program.with_name("scr_driver")
    if not driver.is_file() or not shutil.which("ompi_info"):
        raise CannotRun("needs Open MPI, and scr_driver beside the command")
    with scratch(MEMORY) as folder:
        yield Job(driver, folder, environment()).with_env(SCR_CACHE_BYPASS="0", SCR_FLUSH="0")


def load_step(sample: Sample, source: Path, index: int) -> str:
    return f"load {shlex.quote(str(sample.path(source, index)))}"


def _share_of_writing(sample: Sample, source: Path, rank: int) -> str:
    verb, files = ("write", range(rank, sample.files, 4)) if sample.files > 1 else (
        "write-part", range(1))
    return " ".join(f"{load_step(sample, source, index)} {verb} {sample.path(Path(), index)}"
                    for index in files)
