"""torch_checkpoint.py CONTAINER SCRATCH DEVICE TENSORS: times checkpoints of that many tensors of
4 MiB, beside a plain copy and PyTorch's own calls. Prints the seconds as JSON."""

import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

import railyard

_ROUNDS = 7
_COLD_ROUNDS = 2  # They fill the cache's two files with pages.


def main(container: str, scratch: Path, device: str, count: int) -> None:
    state = {f"layer-{n}": torch.randn(1 << 20, device=device) for n in range(count)}
    copies = [torch.zeros(1 << 20, pin_memory=device != "cpu") for _ in state]
    optimizer = torch.optim.SGD(list(state.values()))
    times: dict[str, list[float]] = {}

    def timed(name: str, call: Callable[[], object]) -> None:
        began = time.perf_counter()
        call()
        times.setdefault(name, []).append(time.perf_counter() - began)

    def copy() -> None:
        for target, tensor in zip(copies, state.values()):
            target.copy_(tensor, non_blocking=True)
        if device != "cpu":
            torch.cuda.synchronize()

    with railyard.Checkpointer(container, cache=scratch / "cache", keep=1) as job:
        for number in range(_COLD_ROUNDS + _ROUNDS):
            timed("copy", copy)
            timed("save" if number >= _COLD_ROUNDS else "cold save",
                  lambda: job.save(None, state))
            job.wait()
        for _ in range(_ROUNDS):
            timed("overlap", lambda: job.save(None, state, overlap=optimizer))
            job.wait()
        for _ in range(3):
            timed("warm load", lambda: job.load(state))
    for _ in range(3):
        pending = []
        timed("async_save",
              lambda: pending.append(dcp.async_save(state, checkpoint_id=scratch / "stock")))
        pending[0].result()
        shutil.rmtree(scratch / "stock")

    def load() -> None:
        with railyard.Checkpointer(container, cache=scratch / "empty") as job:
            job.load(state)

    def restore_and_load() -> None:
        railyard.restore(container, scratch / "restored")
        dcp.load(state, checkpoint_id=scratch / "restored")

    first = state["layer-0"].clone()
    for _ in range(3):
        for name, call in (("load", load), ("restore and dcp.load", restore_and_load)):
            state["layer-0"].zero_()
            timed(name, call)
            assert state["layer-0"].equal(first)
        shutil.rmtree(scratch / "restored")
    print(json.dumps({name: statistics.median(each) for name, each in times.items()}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
