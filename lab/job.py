"""An SCR application under Open MPI, whose ranks play nodes. scr_driver.c lists its verbs."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

# Shared memory and loopback only, as root too, with more ranks than cores.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_osc": "sm",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none", "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated", "OMPI_MCA_odls_base_sigkill_timeout": "0",
}

_PATIENCE_S = 120

# Words for the driver, in which "@" is the rank.
Step = str | Callable[[int], str]


class JobFailed(Exception):
    pass


class Call(NamedTuple):
    verb: str
    code: int
    answer: str


@dataclass(frozen=True)
class Outcome:
    ranks: list[list[Call]]
    messages: list[str]

    def answers(self, verb: str, rank: int = 0) -> list[str]:
        return [call.answer for call in self.ranks[rank] if call.verb == verb]

    @property
    def failures(self) -> list[list[str]]:
        """For each rank, the verbs that failed."""
        return [[call.verb for call in calls if call.code != 0] for calls in self.ranks]


@dataclass(frozen=True)
class Run:
    launcher: "subprocess.Popen[str]"
    logs: list[Path]

    def so_far(self) -> Outcome:
        def calls(log: Path) -> list[Call]:
            rows = (line.split("\t") for line in log.read_text().split("\n")[:-1])
            return [Call(verb, int(code), answer) for verb, code, answer in rows]
        return Outcome([calls(log) for log in self.logs], [])

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if self.launcher.poll() is not None or time.monotonic() > deadline:
                raise JobFailed(f"the condition never came true: {self.kill()}")
            time.sleep(0.005)

    def wait_for(self, verb: str, times: int = 1) -> None:
        """Until every rank has done it so often."""
        self.wait_until(lambda: all(
            len(self.so_far().answers(verb, rank)) >= times for rank in range(len(self.logs))))

    def finish(self) -> Outcome:
        """Whatever its calls return, the job must end well, with nothing on standard output."""
        printed, errors = self.launcher.communicate(timeout=_PATIENCE_S)
        outcome = replace(self.so_far(), messages=errors.splitlines())
        if self.launcher.returncode != 0 or printed:
            raise JobFailed(f"status {self.launcher.returncode}: {printed} {outcome}")
        return outcome

    def kill(self) -> Outcome:
        """`kill -9` for every rank. Returns when all are gone."""
        if self.launcher.poll() is None:
            pids = [int(calls[0].answer) for calls in self.so_far().ranks if calls]
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if len(pids) < len(self.logs):
                self.launcher.terminate()
        _, errors = self.launcher.communicate(timeout=_PATIENCE_S)
        return replace(self.so_far(), messages=errors.splitlines())


@dataclass(frozen=True)
class Job:
    """All that it writes lies in `folder`. It runs in its prefix."""

    driver: Path
    folder: Path
    environment: Mapping[str, str]
    nodes: Sequence[str] = "abcd"  # Each rank's.
    shared_cache: bool = False
    own_variables: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    wrapper: Sequence[str] = ()

    @property
    def prefix(self) -> Path:
        (self.folder / "prefix").mkdir(exist_ok=True)
        return self.folder / "prefix"

    def cache(self, node: str) -> Path:
        return self.folder / "caches" / ("shared" if self.shared_cache else node)

    def wipe(self, nodes: Sequence[str]) -> None:
        for node in nodes:
            shutil.rmtree(self.cache(node), ignore_errors=True)

    def on(self, nodes: Sequence[str]) -> "Job":
        return replace(self, nodes=nodes)

    def with_env(self, **variables: str) -> "Job":
        return replace(self, environment={**self.environment, **variables})

    @contextmanager
    def start(self, *steps: Step) -> Iterator[Run]:
        """Leaving the block kills the job, if it still runs."""
        with tempfile.TemporaryDirectory(prefix="job-", ignore_cleanup_errors=True) as scratch:
            logs = [Path(scratch, f"{rank}.log") for rank in range(len(self.nodes))]
            words = [*self.wrapper, "mpirun"]
            for rank, log in enumerate(logs):
                log.touch()
                words += [*self._rank(rank, log, steps), ":"]
            # Killed ranks leave their shared memory behind.
            leftovers = {"OMPI_MCA_orte_tmpdir_base": scratch,
                         "OMPI_MCA_btl_vader_backing_directory": scratch}
            with subprocess.Popen(
                    words[:-1], env={**self.environment, **OPEN_MPI, **leftovers}, cwd=self.prefix,
                    stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                    text=True) as launcher:
                run = Run(launcher, logs)
                try:
                    yield run
                finally:
                    if launcher.poll() is None:
                        run.kill()

    def run(self, *steps: Step) -> Outcome:
        with self.start(*steps) as run:
            return run.finish()

    def succeed(self, *steps: Step) -> Outcome:
        """Runs the steps between SCR_Init and SCR_Finalize. No call may fail."""
        outcome = self.run("init", *steps, "finalize")
        if any(outcome.failures):
            raise JobFailed(f"{outcome.failures} failed: {outcome.messages}")
        return outcome

    def _rank(self, rank: int, log: Path, steps: Sequence[Step]) -> list[str]:
        node = self.nodes[rank]
        own = {"RAILYARD_NODE": node, "SCR_CACHE_BASE": str(self.cache(node)),
               **self.own_variables.get(rank, {})}
        script = " ".join(step if isinstance(step, str) else step(rank) for step in steps)
        return ["-n", "1", "env", *(f"{name}={value}" for name, value in own.items()),
                str(self.driver), str(log), *shlex.split(script.replace("@", str(rank)))]
