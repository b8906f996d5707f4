"""What the user asked for, and the runs that follow from it."""

import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.movers import PEERS, Mover, Railyard
from bench.sample import GIB, Sample

MEMORY = Path("/dev/shm")
# Where tools/ installs programs.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "railyard"

Readings = dict[str, float]


class CannotRun(Exception):
    pass


@dataclass(frozen=True)
class Plan:
    program: Path
    repeats: int
    with_peers: bool
    scale: float
    disk: Path
    seed: int = 1

    @property
    def railyard(self) -> Railyard:
        return Railyard(self.program)

    def built(self, name: str) -> Path:
        """Another file of the command's build."""
        path = self.program.parents[1] / name
        if not path.exists():
            raise CannotRun(f"needs {path}")
        return path

    def medians(self, trials: Mapping[str, Callable[[], Readings]]) -> dict[str, Readings]:
        """The trials take turns, so that a noisy minute falls on all of them alike."""
        runs = defaultdict(list)
        for _ in range(self.repeats):
            for name, trial in trials.items():
                runs[name].append(trial())
                shown = ", ".join(f"{key} {value:.4g}" for key, value in runs[name][-1].items())
                print(f"  {name}: {shown}", file=sys.stderr)
        return {name: {key: statistics.median(run[key] for run in series) for key in series[0]}
                for name, series in runs.items()}

    def alone(self, trial: Callable[[], Readings]) -> Readings:
        return self.medians({"railyard": trial})["railyard"]

    def beside_peers(self, trial: Callable[[Mover], Readings]) -> dict[str, Readings]:
        peers = [peer for peer in PEERS if self.with_peers and shutil.which(peer.name)]
        movers: list[Mover] = [self.railyard, *peers]
        return self.medians({mover.name: partial(trial, mover) for mover in movers})


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="railyard-bench-", dir=parent) as folder:
        yield Path(folder)


@contextmanager
def written(sample: Sample, parent: Path, copies: int) -> Iterator[Path]:
    """The sample's folder, if there is room for that many copies of it."""
    needed = copies * sample.total_bytes + GIB
    if shutil.disk_usage(parent).free < needed:
        raise CannotRun(f"needs {needed / GIB:.0f} GiB free in {parent}")
    with scratch(parent) as folder:
        sample.write(folder / "source")
        yield folder / "source"
