"""Trains from a store under torchrun, and resumes after a kill with any number of ranks.

    railyard bench datagen retinanet s3://bucket/data --files 480
    torchrun --nproc_per_node 2 examples/train.py s3://bucket/data s3://bucket/run42 --files 480

Needs a PyTorch with fully_shard, and no GPU.
"""

import argparse
import random
from itertools import islice

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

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


def train(given: argparse.Namespace, job: railyard.Checkpointer) -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(FEATURES, 24), torch.nn.Tanh(),
                                torch.nn.Linear(24, FEATURES))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters())
    state = {"model": model, "optimizer": optimizer}
    name = job.load(state)
    step = int(name.removeprefix("step-")) if name else 0

    with railyard.Reader(given.data, names_from(step, given.steps, given.files)) as reader:
        while step < given.steps:
            inputs = torch.stack([
                torch.frombuffer(sample.data, dtype=torch.uint8, count=FEATURES) / 255
                for sample in islice(reader, BATCH // dist.get_world_size())])
            loss = torch.nn.functional.mse_loss(model(inputs), inputs)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % given.every and step < given.steps:
                continue
            mean_loss = loss.detach() / dist.get_world_size()
            dist.all_reduce(mean_loss)
            job.save(f"step-{step}", state, attrs={"loss": mean_loss.item()}, overlap=optimizer)
            if dist.get_rank() == 0:
                print(f"step {step}: loss {mean_loss:.6f}", flush=True)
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
    if min(given.files, given.every) < 1:
        parser.error("--files and --every must be 1 or more")

    dist.init_process_group("gloo")
    if BATCH % dist.get_world_size():
        parser.error(f"the number of ranks must divide the batch of {BATCH}")
    with railyard.Checkpointer(given.container, cache=given.cache, group=dist, keep=3) as job:
        train(given, job)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
