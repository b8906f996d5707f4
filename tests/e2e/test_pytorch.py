"""The example, and the data loader, with real PyTorch."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from harness.command import Job, Railyard, Word
from harness.places import Place
from harness.python import Python
from lab import testbed

EXAMPLE = Path(__file__).parents[2] / "examples/train.py"
PATIENCE_S = 600


def torchrun(torch: Python, ranks: int, *words: Word) -> Job:
    with testbed.reserved_port() as port:
        return torch.command.start(
            "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1",
            f"--master-port={port}", EXAMPLE, *words)


def losses_of(job: Job) -> dict[int, float]:
    output, errors = job.process.communicate(timeout=PATIENCE_S)
    assert job.process.returncode == 0, errors.decode()
    lines = [line.split() for line in output.decode().splitlines()]
    return {int(words[1].rstrip(":")): float(words[3]) for words in lines}


def kill_with_ranks(job: Job) -> None:
    """Each rank has a session of its own, and would outlive torchrun."""
    launcher = job.process.pid
    ranks = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    for process in (launcher, *map(int, ranks)):
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    job.process.communicate()


def test_the_example_resumes_with_other_ranks(railyard: Railyard, torch: Python, s3: Place) -> None:
    railyard("bench", "datagen", "retinanet", s3 / "data", "--files", "48")

    def train(ranks: int, container: str, cache: str, steps: int) -> Job:
        return torchrun(torch, ranks, s3 / "data", s3 / container, "--files=48", "--every=5",
                        f"--cache={cache}", f"--steps={steps}")

    killed = train(2, "run", "lost", 10_000)
    try:
        killed.wait_until(lambda: railyard.version_names(s3 / "run"))
    finally:
        kill_with_ranks(killed)
    last = railyard.version_names(s3 / "run")[-1]
    assert f"run/{last}/.metadata" in s3.paths(f"run/{last}")

    step = int(last.removeprefix("step-"))
    resumed = losses_of(train(3, "run", "new", step + 10))
    unbroken = losses_of(train(1, "other", "new", step + 10))
    assert resumed == pytest.approx({at: unbroken[at] for at in (step + 5, step + 10)}, abs=1e-5)
    assert railyard.version_names(s3 / "run")[-1] == f"step-{step + 10}"


def test_loader_workers_and_urls(torch: Python, s3: Place) -> None:
    s3.fill({f"data/{n}": bytes([n]) * 1000 for n in range(20)})
    torch("""
        import fsspec, railyard.fsspec, torch
        from torch.utils.data import DataLoader, IterableDataset, get_worker_info
        names = [str(n) for n in range(20)]

        class Samples(IterableDataset):
            def __iter__(self):
                own = names[get_worker_info().id::get_worker_info().num_workers]
                with railyard.Reader(args[0], own) as reader:
                    for sample in reader:
                        yield torch.frombuffer(sample.data, dtype=torch.uint8)

        with railyard.Reader(args[0], names * 100):
            loader = DataLoader(Samples(), None, num_workers=2, multiprocessing_context="fork")
            loaded = list(loader)
        assert [each.tolist() for each in loaded] == [[n] * 1000 for n in range(20)]
        with fsspec.open(url := f"railyard://{args[1]}:/model.pt", "wb") as file:
            torch.save({"weights": torch.arange(1_000_000)}, file)
        with fsspec.open(url) as file:
            assert torch.load(file)["weights"].equal(torch.arange(1_000_000))
    """, s3 / "data", s3 / "box")
