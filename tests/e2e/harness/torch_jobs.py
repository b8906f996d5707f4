"""Scripts that run on several ranks, with real PyTorch."""

import os
import textwrap
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from harness.command import Job, Word
from harness.needs import need
from harness.python import Python, said_by

_PRELUDE = """\
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
cache = "cache-" + os.environ["RAILYARD_NODE"]
dist.init_process_group("gloo", os.environ["MEETING"], rank=rank, world_size=size)
"""
# Gloo's threads can abort a process that ends while a peer is still connected.
_POSTLUDE = "\ndist.barrier()\ndist.destroy_process_group()\n"


def with_torch(python: Python) -> Python:
    """RAILYARD_TEST_TORCH names a Python that has PyTorch, as tools/install-torch prints it."""
    executable = os.environ.get("RAILYARD_TEST_TORCH", "")
    need(bool(executable), "PyTorch")
    return Python(replace(python.command, executable=executable).with_env(
        GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", PYTHONWARNINGS="ignore",
        TORCH_CPP_LOG_LEVEL="ERROR", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1"))


@dataclass(frozen=True)
class Ranks:
    """There is a rank for each letter of `nodes`. A script has `rank`, `size` and `cache` too."""

    python: Python

    def via(self, *endpoints: object) -> "Ranks":
        return Ranks(self.python.via(*endpoints))

    def start(self, nodes: str, script: str, *args: Word) -> list[Job]:
        meeting = f"file://{self.python.command.environment['HOME']}/{uuid4()}"
        return [Python(self.python.command.with_env(
            RANK=str(rank), WORLD_SIZE=str(len(nodes)), RAILYARD_NODE=node, MEETING=meeting,
        )).start(_PRELUDE + textwrap.dedent(script) + _POSTLUDE, *args)
            for rank, node in enumerate(nodes)]

    def __call__(self, nodes: str, script: str, *args: Word) -> list[Any]:
        """Returns what rank 0 has said."""
        jobs = self.start(nodes, script, *args)
        # The rank that ends first has the cause, if any has failed.
        jobs[0].wait_until(lambda: any(job.process.poll() is not None for job in jobs))
        said = {id(job): said_by(job)
                for job in sorted(jobs, key=lambda job: job.process.returncode is None)}
        return said[id(jobs[0])]
