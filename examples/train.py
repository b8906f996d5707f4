"""Trains from a store under torchrun, and resumes after a kill with any number of ranks.

    railyard bench datagen retinanet s3://bucket/data --files 480
    torchrun --nproc_per_node 2 examples/train.py s3://bucket/data s3://bucket/run42 --files 480
"""

import argparse
import random
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import railyard

BATCH = 24  # Over all ranks, so that their number does not change what is learnt.
FEATURES = 256


def names_from(step: int, steps: int, files: int) -> list[str]:
    """This rank's share of each batch."""
    names = [f"train/img_{i:0{len(str(files))}}_of_{files}.jpeg" for i in range(files)]
    order: list[str] = []
    while len(order) < steps * BATCH:
        order += random.Random(len(order)).sample(names, files)
    return order[step * BATCH:steps * BATCH][dist.get_rank()::dist.get_world_size()]


def save(model: Any, folder: Path) -> None:
    """Each rank writes one shard of the weights."""
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    shard = weights.tensor_split(dist.get_world_size())[dist.get_rank()]
    torch.save(shard.clone(), folder / f"shard-{dist.get_rank():05}.pt")


def load(model: Any, folder: Path) -> None:
    shards = [torch.load(path) for path in sorted(folder.glob("shard-*.pt"))]
    torch.nn.utils.vector_to_parameters(torch.cat(shards), model.parameters())


def train(given: argparse.Namespace, job: railyard.Checkpointer) -> None:
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(FEATURES, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
    step = 0
    with job.restart() as found:
        if found:
            load(model, found.folder)
            step = int(found.name.removeprefix("step-"))

    with railyard.Reader(given.data, names_from(step, given.steps, given.files)) as reader:
        while step < given.steps:
            inputs = torch.stack([
                torch.frombuffer(sample.data, dtype=torch.uint8, count=FEATURES) / 255
                for sample in islice(reader, BATCH // dist.get_world_size())])
            loss = torch.nn.functional.mse_loss(model(inputs), inputs[:, :1])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % given.every and step < given.steps:
                continue
            with job.checkpoint(f"step-{step}") as folder:
                save(model, folder)
            if dist.get_rank() == 0:
                print(f"step {step}: weights sum to {model.module.weight.sum():.5f}", flush=True)
            if job.should_exit():
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="where 'railyard bench datagen retinanet' has written")
    parser.add_argument("container", help="where the checkpoints go")
    parser.add_argument("--files", type=int, required=True, help="as given to datagen")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--every", type=int, default=10, help="steps between checkpoints")
    parser.add_argument("--cache", default="/dev/shm")
    given = parser.parse_args()

    dist.init_process_group("gloo")
    if BATCH % dist.get_world_size():
        parser.error(f"the number of ranks must divide the batch of {BATCH}")
    # Every rank reads all the shards.
    with railyard.Checkpointer(given.container, cache=given.cache, group=dist,
                               global_restart=True) as job:
        train(given, job)


if __name__ == "__main__":
    main()
