"""A long chain of incremental saves: what it sends, what it holds, and how fast it restores."""

import hashlib
import os
import random
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench.movers import CONTAINER, REMOTE
from bench.plan import MEMORY, Plan, Readings, scratch, written
from bench.ram_store import DISTANT_FAST, NEAR, RamStore, pointed_at
from bench.report import Row, Target
from bench.sample import MIB, Sample, WrongBytes
from lab.gateway import RamGateway

_BLOCK_BYTES = MIB
_FIRST_SAVES = 10
_SAVES = 50
_KEEP = 3
_FULL_CONTAINER = f"{CONTAINER}-full"


class _ResendModel:
    """Predicts which unchanged blocks a save to S3 sends again, to free their objects.

    What a save sends of one part makes one object. Its blocks are sent again once less than half
    of them are in use. The rule is in object_writer.cpp, and the size of a part in segment.cpp.
    """

    def __init__(self, blocks: int) -> None:
        self._part_blocks = 8 if blocks > 512 else 5
        self._objects = [(0, block // self._part_blocks) for block in range(blocks)]  # Save, part.
        self._sizes = Counter(self._objects)

    def save(self, number: int, changed: Set[int]) -> int:
        """Gives the count of unchanged blocks that it sends."""
        unchanged = {block: key for block, key in enumerate(self._objects) if block not in changed}
        in_use = Counter(unchanged.values())
        resent = {block for block, key in unchanged.items() if 2 * in_use[key] < self._sizes[key]}
        for block in resent | changed:
            self._objects[block] = (number, block // self._part_blocks)
            self._sizes[self._objects[block]] += 1
        return len(resent)


@dataclass
class _Chain:
    """The lists have an item for each save but the first, which sends everything."""

    changed_blocks: list[int] = field(default_factory=list)
    resent_blocks: list[int] = field(default_factory=list)
    sent_bytes: list[int] = field(default_factory=list)
    kept_digests: dict[str, bytes] = field(default_factory=dict)  # By version, oldest first.


def incremental(plan: Plan) -> Iterator[Row]:
    """Fifty incremental saves of 256 MiB that each change a tenth, near and at 30 ms."""
    # A file of under three parts is cut otherwise than the model assumes.
    sample = Sample(1, max(20, round(256 * plan.scale)) * _BLOCK_BYTES)
    for store in (NEAR, DISTANT_FAST):
        with (written(sample, MEMORY, copies=6) as source,
              store.start(plan, Sample(3, sample.file_bytes)) as gateway):
            chain = _save_chain(plan, gateway, sample, source)
            if store is NEAR:  # The delay changes neither figure.
                yield _judge_sent(sample, chain)
                yield _judge_held(sample, chain, gateway.stored_bytes(f"{REMOTE}/"))
            yield _judge_restore(plan, store, gateway, sample, source, chain)


def _save_chain(plan: Plan, gateway: RamGateway, sample: Sample, source: Path) -> _Chain:
    def save(number: int) -> int:
        gateway.take_counters()
        pointed_at(gateway, plan.program, "save", source, CONTAINER, f"--name=v{number}",
                   "--incremental").run()
        return gateway.take_counters().bytes_in

    blocks, path = sample.file_bytes // _BLOCK_BYTES, sample.path(source, 0)
    chain, model, choices = _Chain(), _ResendModel(blocks), random.Random(plan.seed)
    pointed_at(gateway, plan.program, "cont", "create", CONTAINER, "--incremental",
               f"--keep={_KEEP}").run()
    save(0)
    for number in range(1, _SAVES + 1):
        changed = set(choices.sample(range(blocks), round(blocks / 10)))
        with path.open("r+b") as file:
            for block in changed:
                os.pwrite(file.fileno(), choices.randbytes(_BLOCK_BYTES), block * _BLOCK_BYTES)
        chain.changed_blocks.append(len(changed))
        chain.resent_blocks.append(model.save(number, changed))
        chain.sent_bytes.append(save(number))
        if number > _SAVES - _KEEP:
            chain.kept_digests[f"v{number}"] = _digest(path)

    if (kept := plan.railyard.versions(gateway.url)) != list(chain.kept_digests):
        raise WrongBytes(f"--keep={_KEEP} kept {', '.join(kept)}")
    for name, digest in chain.kept_digests.items():
        _restore(plan, gateway, sample, digest, CONTAINER, f"--name={name}")
    return chain


def _judge_sent(sample: Sample, chain: _Chain) -> Row:
    changed = sum(chain.changed_blocks[:_FIRST_SAVES])
    resent = sum(chain.resent_blocks[:_FIRST_SAVES])
    sent = sum(chain.sent_bytes[:_FIRST_SAVES]) / _BLOCK_BYTES
    overall = sum(chain.sent_bytes) / _BLOCK_BYTES / sum(chain.changed_blocks)
    return Target("at most", 1.1, "{:.3f}x the changed blocks").judge(
        f"{_FIRST_SAVES} incremental saves of {sample}: bytes sent, less those sent again",
        (sent - resent) / changed,
        f"{sent:.1f} MiB sent, {changed} changed, {resent} due again; with those "
        f"{sent / changed:.2f}x, and {overall:.2f}x over {_SAVES} saves")


def _judge_held(sample: Sample, chain: _Chain, stored_bytes: int) -> Row:
    # The oldest kept version has one block for each place, and every later change adds one.
    needed_bytes = sample.file_bytes + sum(chain.changed_blocks[1 - _KEEP:]) * _BLOCK_BYTES
    return Target("at most", 2, "{:.2f}x the distinct blocks").judge(
        f"{_SAVES} incremental saves of {sample}, keep {_KEEP}: bytes stored",
        stored_bytes / needed_bytes,
        f"{stored_bytes / MIB:.1f} MiB stored, {needed_bytes / MIB:.0f} MiB needed")


def _judge_restore(plan: Plan, store: RamStore, gateway: RamGateway, sample: Sample, source: Path,
                   chain: _Chain) -> Row:
    pointed_at(gateway, plan.program, "save", source, _FULL_CONTAINER).run()
    restore = partial(_restore, plan, gateway, sample, chain.kept_digests[f"v{_SAVES}"])
    results = plan.medians({"incremental": partial(restore, CONTAINER),
                            "full": partial(restore, _FULL_CONTAINER)})
    return Target("at most", 1.3, "{:.2f}x that of a full save").judge(
        f"restore {sample} after {_SAVES} incremental saves, {store.label}: time",
        results["incremental"]["seconds"] / results["full"]["seconds"],
        "; ".join(f"{name} {readings['seconds']:.3f} s, {readings['requests']:.0f} requests, "
                  f"{readings['in sequence']:.0f} in sequence"
                  for name, readings in results.items()))


def _restore(plan: Plan, gateway: RamGateway, sample: Sample, digest: bytes, container: str,
             *flags: str) -> Readings:
    with scratch(MEMORY) as restored:
        gateway.take_counters()
        usage = pointed_at(gateway, plan.program, "restore", container, restored, *flags).run()
        counters = gateway.take_counters()
        if _digest(sample.path(restored, 0)) != digest:
            raise WrongBytes(f"{' '.join((container, *flags))} differs from what was saved")
    return {"seconds": usage.seconds, "requests": counters.requests,
            "in sequence": counters.in_sequence}


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
