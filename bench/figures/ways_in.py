"""The same work by each way into a container, and an HDF5 writer that is killed."""

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bench.cluster import fresh_lab
from bench.mounts import ON_THIS_HOST, need_mounts
from bench.movers import REMOTE, environment
from bench.plan import MEMORY, CannotRun, Plan, Readings, scratch
from bench.process import Command, CommandFailed
from bench.report import Row, Target, listing
from bench.sample import KIB, MIB, Sample
from lab.hdf5_crash import WriterFailed, are_as_flushed, kill_at_random
from lab.job import OPEN_MPI

# The program's way, and the library to preload.
_WAYS = {"mount": ("posix", ""), "interception": ("posix", "il"), "MPI-IO": ("mpi-io", "mpiio"),
         "HDF5": ("hdf5", ""), "file API": ("file-api", "")}


def ways_in(plan: Plan) -> Iterator[Row]:
    """One process writes a file and another reads it, by each way: on the lab, and in tmpfs."""
    need_mounts(plan.railyard)
    sample = Sample(1, 256 * MIB).scaled(plan.scale)
    program = plan.built("bin/ways_in")

    def trial(way: str, container: str, call_bytes: int, wrapper: Sequence[str],
              variables: Mapping[str, str]) -> Readings:
        kind, library = _WAYS[way]
        preload = [f"LD_PRELOAD={plan.built(f'lib/librailyard_{library}.so')}"] if library else []
        readings = {}
        for verb in ("write", "read"):
            with ExitStack() as stack:
                where, inside = container, wrapper
                if kind == "posix":
                    where, inside = stack.enter_context(_mounted(plan, where, wrapper, variables))
                launcher = ["mpirun", "-n", "1", "--bind-to", "none"] if kind == "mpi-io" else []
                done = subprocess.run(
                    [*inside, *launcher, "env", *preload, program, kind, verb, where, "file",
                     str(sample.total_bytes), str(call_bytes)],
                    env=variables, capture_output=True, text=True)
            if done.returncode != 0:
                raise CommandFailed(f"{verb} by {way}: {done.stderr[-2000:]}")
            readings[verb] = sample.total_bytes / float(done.stdout) / 1e6
        return readings

    variables = {**environment(), **OPEN_MPI, "TMPDIR": str(MEMORY)}

    def in_tmpfs(way: str) -> Readings:
        with scratch(MEMORY) as folder:
            return trial(way, str(folder / "box"), 16 * KIB, ON_THIS_HOST, variables)

    def on_lab(way: str) -> Readings:
        container = f"s3://{REMOTE}-{next(numbers)}"
        return trial(way, container, MIB, lab.on_client, {**variables, **lab.environment})

    numbers = iter(range(sys.maxsize))
    with fresh_lab() as (lab, _):
        results = {"1 MiB, on the lab": plan.medians({way: partial(on_lab, way) for way in _WAYS})}
    results["16 KiB, in tmpfs"] = plan.medians({way: partial(in_tmpfs, way) for way in _WAYS})
    for work, readings in results.items():
        for verb in ("write", "read"):
            speeds = {way: readings[way][verb] for way in _WAYS}
            yield Row(f"{verb} {sample} in calls of {work}", listing(speeds, "{:.0f} MB/s"), "", "",
                      "no peer")


@contextmanager
def _mounted(plan: Plan, container: str, wrapper: Sequence[str],
             variables: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """The folder, and the words that run a program where it is mounted."""
    with scratch(MEMORY) as folder, Command(
            [*wrapper, str(plan.program), "mount", "--foreground", container, str(folder)],
            dict(variables)).start() as daemon:
        table = Path(f"/proc/{daemon.id}/mounts")
        if not daemon.wait_until(lambda: f" {folder} " in table.read_text()):
            daemon.finish()
        yield str(folder), ["nsenter", f"--target={daemon.id}", "--mount", "--net"]


def hdf5_kills(plan: Plan) -> Iterator[Row]:
    """An HDF5 writer is killed at 100 random moments, in a container and in a plain folder."""
    kills = max(1, round(100 * plan.scale))
    driver = {"DRIVER_LIBRARY": str(plan.built("lib/librailyard_hdf5.so")),
              "HDF5_DRIVER_CONFIG": "box"}
    if subprocess.run([sys.executable, "-c", "import h5py"], capture_output=True).returncode != 0:
        raise CannotRun("needs h5py")

    def survives_in_container(home: Path, seed: int) -> bool:
        flushed = kill_at_random(sys.executable, {**environment(), **driver}, home, seed)
        with scratch(MEMORY) as restored:
            Command([str(plan.program), "restore", str(home / "box"), str(restored)],
                    environment()).run()
            return are_as_flushed(restored, flushed)

    def survives_in_folder(seed: int) -> bool:
        with scratch(MEMORY) as home:
            (home / "sub").mkdir()
            return are_as_flushed(home, kill_at_random(sys.executable, environment(), home, seed))

    try:
        with scratch(MEMORY) as home:
            survived = sum(survives_in_container(home, seed) for seed in range(kills))
        peer = sum(map(survives_in_folder, range(kills))) if plan.with_peers else None
    except WriterFailed as failure:
        raise CommandFailed(f"the HDF5 writer failed: {failure}") from None
    yield Target("at least", kills, "{:.0f}").judge(
        "kills of an HDF5 writer after which both its files open, as last flushed", survived,
        f"{kills} kills" + ("" if peer is None else f"; {peer} in a plain folder"))
