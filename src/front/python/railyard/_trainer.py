"""A callback for Hugging Face's Trainer, which stores each `checkpoint-STEP` as a version."""

import errno
import json
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed
import transformers

from railyard._calls import Name, Result, Setting
from railyard._checkpoint import Checkpointer
from railyard._transfers import restore

_STATE = "trainer_state.json"
_STAGING = ".railyard-resume-"


def _on_all_ranks(args: Any, step: Callable[[], Result]) -> list[Result]:
    """Returns each rank's result. If one raises, the others do too, and so do not wait for it."""
    if args.world_size == 1:
        return [step()]
    outcomes: list[Any] = [None] * args.world_size
    try:
        result = step()
    except Exception as error:
        torch.distributed.all_gather_object(outcomes, (repr(error), None))
        raise
    torch.distributed.all_gather_object(outcomes, (None, result))
    for rank, (failure, _) in enumerate(outcomes):
        if failure:
            raise OSError(errno.ECANCELED, f"rank {rank} has failed: {failure}")
    return [result for _, result in outcomes]


def _modified_ns(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def _share_out(seen: list[list[str]]) -> list[list[str]]:
    """Takes the files that each rank sees, and gives each file to one of those ranks."""
    holders = defaultdict(list)
    for rank, paths in enumerate(seen):
        for path in paths:
            holders[path].append(rank)
    if _STATE not in holders:
        raise FileNotFoundError(errno.ENOENT, f"no rank has a new {_STATE} in output_dir's "
                                "checkpoint; give each job an output_dir of its own")
    shares: list[list[str]] = [[] for _ in seen]
    for turn, (path, ranks) in enumerate(holders.items()):
        shares[ranks[turn % len(ranks)]].append(path)
    return shares


class TrainerCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Copies each finished checkpoint into a cache, from which it is flushed in the background.

        callback = TrainerCallback("s3://bucket/run42", keep=3)
        trainer = Trainer(model, args, callbacks=[callback], ...)
        trainer.train(resume_from_checkpoint=callback.resume(args))
    """

    def __init__(self, container: Name, *, cache: Name = "/dev/shm", keep: int = 0,
                 incremental: bool = False, **settings: Setting) -> None:
        self._container = container
        self._options: dict[str, Any] = {"cache": cache, "keep": keep, "incremental": incremental}
        self._settings: dict[str, Any] = settings
        self._job: Checkpointer | None = None
        self._leftovers: dict[Path, int] = {}

    def resume(self, args: Any) -> str | None:
        """Puts the newest whole checkpoint into `args.output_dir`, and returns its folder, which is
        None only on a first run. All ranks must call it."""
        self._close()
        output = Path(args.output_dir)
        staging = output / f"{_STAGING}{_on_all_ranks(args, uuid.uuid4)[0]}"
        with self._open(args).restart() as found:
            if found is None:
                return None
            state = json.loads((found.folder / _STATE).read_bytes())
            folder = output / f"checkpoint-{state['global_step']}"
            # Of the ranks that share an output_dir, the one that makes `staging` fills it.
            is_writer = False
            with suppress(FileExistsError):
                staging.mkdir(parents=True)
                is_writer = True
            if is_writer:
                for stale in set(output.glob(f"{_STAGING}*")) - {staging}:
                    shutil.rmtree(stale)
                shutil.copytree(found.folder, staging / "new", copy_function=shutil.copyfile)

        def put_in_place() -> None:
            if is_writer:
                with suppress(FileNotFoundError):
                    folder.rename(staging / "old")
                (staging / "new").rename(folder)
                shutil.rmtree(staging)
                self._restore_best(state, folder)

        _on_all_ranks(args, put_in_place)
        return str(folder)

    def _restore_best(self, state: dict[str, Any], resumed: Path) -> None:
        """For load_best_model_at_end. If `keep` has removed it, the Trainer warns."""
        name = os.path.basename(state.get("best_model_checkpoint") or resumed)
        if name != resumed.name:
            with suppress(FileNotFoundError):
                restore(self._container, resumed.with_name(name), name, delete=True,
                        **self._settings)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        def note_leftovers() -> None:
            # A killed run's half-written files must not get into this run's checkpoints.
            self._leftovers = {
                path: time for folder in Path(args.output_dir).glob("checkpoint-*")
                for path, time in _modified_ns(folder).items()}

        self._open(args)
        _on_all_ranks(args, note_leftovers)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        source = Path(args.output_dir, f"checkpoint-{state.global_step}")
        # Other ranks may still be writing, until all have entered this block.
        with self._open(args).checkpoint(source.name) as folder:
            seen = _on_all_ranks(args, lambda: [
                str(path.relative_to(source)) for path, time in _modified_ns(source).items()
                if self._leftovers.get(path) != time])
            for path in _share_out(seen)[args.process_index]:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / path, folder / path)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._close()

    def _open(self, args: Any) -> Checkpointer:
        if self._job is None:
            self._job = Checkpointer(
                self._container, group=torch.distributed if args.world_size > 1 else None,
                global_restart=True, **self._options, **self._settings)
        return self._job

    def _close(self) -> None:
        job, self._job = self._job, None
        if job:
            job.close()
