"""Checkpoints that block a job only while it writes to a cache."""

import atexit
import errno
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from railyard import _native
from railyard._calls import (Name, Result, Setting, attributes_of, encode, interruptibly,
                             settings_of)
from railyard._groups import group_of
from railyard._steps import Rest, Steps

if TYPE_CHECKING:
    from railyard._dcp_save import StateSaver

Redundancy = Literal["single", "partner", "xor", "reed_solomon"]  # In the library's order.
_LATEST_TIME_S = 2**33  # The library counts nanoseconds, in 63 bits.


class Restart(NamedTuple):
    name: str
    folder: Path


class Saved:
    """How far a checkpoint has come. Only wait() is collective."""

    def __init__(self, job: "Checkpointer", saved: _native.SavedCheckpoint) -> None:
        self._job = job
        self._saved = saved
        self.name = os.fsdecode(saved.name())

    @property
    def protected(self) -> bool:
        """It has its checksums and parity, so a restart on these nodes finds it."""
        return self._saved.is_protected()

    @property
    def durable(self) -> bool:
        """It has been committed to the container. This may ask the store."""
        return interruptibly(self._saved.is_durable)

    @property
    def error(self) -> OSError | None:
        """Why it has been given up, or why its last flush failed."""
        return self._saved.failure()

    def wait(self, until: Literal["protected", "durable"] = "durable") -> None:
        """Raises if it will not come so far. Flushes it, even if `flush_every` would not."""
        if until not in ("protected", "durable"):
            raise ValueError(f"until is {until!r}; give 'protected' or 'durable'")
        if self._job._job is None and getattr(self, until):
            return
        if until == "durable":
            return self._job._call(lambda job: job.wait_until_durable(self._saved))
        self._job.wait_until_protected()
        if not self.protected and (error := self.error):
            raise error


class Checkpointer:
    """Copies checkpoints into a cache, and protects and flushes them in the background.

        with Checkpointer("s3://bucket/run42", group=torch.distributed, keep=3) as job:
            name = job.load(state)
            job.save("step-100", state)

    checkpoint() and restart() give folders instead, for a program that writes its own files.

    With a group, every call is collective, and the ranks' files make one version. The group is an
    mpi4py communicator, torch.distributed or one of its Gloo groups, or a railyard.Group.
    """

    def __init__(self, container: Name, *, cache: Name = "/dev/shm", group: object = None,
                 redundancy: Redundancy | None = None, cache_size: int = 1, flush_every: int = 1,
                 keep: int = 0, global_restart: bool = False, evict_unflushed: bool = False,
                 allow_empty: bool = False, follow_links: bool = False, keep_links: bool = False,
                 end_time: datetime | float | None = None, halt_margin: float = 0,
                 incremental: bool = False, **settings: Setting) -> None:
        schemes = get_args(Redundancy)
        if redundancy not in (None, *schemes):
            raise ValueError(f"redundancy is {redundancy!r}; give one of {', '.join(schemes)}")
        counts = {"cache_size": cache_size, "flush_every": flush_every, "keep": keep}
        for name, count in counts.items():
            if not (isinstance(count, int) and 0 <= count < 2**32):
                raise ValueError(f"{name} is {count!r}; give a whole number, 0 or more")
        if follow_links and keep_links:
            raise ValueError("follow_links and keep_links are both set; choose one")
        if isinstance(end_time, datetime):
            end_time = end_time.timestamp()
        options = {
            **counts, "container": encode(container), "cache": encode(cache),
            # Nothing is routed by name, so the prefix only has to be some folder.
            "prefix": b"/" if encode(container) else b"",
            "redundancy": schemes.index(redundancy) if redundancy else None,
            "evict_unflushed": evict_unflushed, "allow_empty": allow_empty,
            "follow_links": follow_links, "keep_links": keep_links, "incremental": incremental,
            "global_restart": global_restart, "halt_margin": round(halt_margin),
            "end_time": None if end_time is None else int(min(end_time, _LATEST_TIME_S))}
        peers, given = group_of(group), settings_of(settings)
        self._is_alone = peers is None or peers.size == 1
        self._main_thread_only = getattr(peers, "main_thread_only", False)
        self._may_restart = True
        self._rank = peers.rank if peers else 0
        # In this order, so that the job's end comes before its memory is unpinned.
        self._job: _native.Checkpointer | None = None
        self._saver: StateSaver | None = None
        self._job = self._run(lambda: _native.Checkpointer(options, peers, given))
        _open_jobs.add(self)

    def save(self, name: str | None, state: Mapping[str, Any], *,
             attrs: Mapping[str, object] | None = None, overlap: Any = None) -> Saved:
        """Checkpoints whatever torch.distributed.checkpoint takes, and returns once that is copied.

        With an optimizer, or several, as `overlap`, its parameters and state are copied in the
        background, and its next step() waits for that."""
        from railyard._dcp_save import StateSaver
        saver = self._saver = self._saver or StateSaver()
        return self._save(name, attrs, lambda steps: saver.copy(steps, state, overlap))

    def load(self, state: dict[str, Any], name: str | None = None) -> str | None:
        """Fills the state in place from the newest whole checkpoint, or from the named version.
        Returns its name, which is None only on a first run."""
        from railyard._dcp_load import fill_state
        return self._load(name, lambda steps: fill_state(steps, state))

    def save_arrays(self, name: str | None, arrays: Mapping[str, Any], *,
                    attrs: Mapping[str, object] | None = None) -> Saved:
        """Like save(), for NumPy's arrays. No two ranks may give the same key."""
        from railyard._arrays import copy_arrays
        return self._save(name, attrs, lambda steps: copy_arrays(steps, arrays))

    def load_arrays(self, arrays: Mapping[str, Any], name: str | None = None) -> str | None:
        """Like load(), for NumPy's arrays. Any rank may ask for any key."""
        from railyard._arrays import fill_arrays
        return self._load(name, lambda steps: fill_arrays(steps, arrays))

    def _save(self, name: str | None, attrs: Mapping[str, object] | None,
              copy: Callable[[Steps], Rest]) -> Saved:
        if not isinstance(name, (str, type(None))):
            raise TypeError(f"the name is a {type(name).__name__}; give a str, and then the state")
        encoded, attributes = encode(name), attributes_of(attrs)
        self._call(lambda job: job.start_save(encoded, attributes))
        self._may_restart = False
        try:
            rest = copy(Steps(self._call, self._rank))
        except self._failures():
            with suppress(OSError, ValueError):
                self._call(lambda job: job.complete_output(False))
            raise
        return Saved(self, self._call(lambda job: job.finish_save(rest)))

    def _load(self, name: str | None, fill: Callable[[Steps], None]) -> str | None:
        if name == "":
            raise ValueError("the name is empty; name a version, or give None for the newest")
        encoded = encode(name)
        while (found := self._call(lambda job: job.start_load(encoded))) is not None:
            try:
                fill(Steps(self._call, self._rank))
            except self._failures() as error:
                failure = (getattr(error, "strerror", None) or repr(error)).encode(errors="replace")
                if self._job and self._call(lambda job: job.finish_load(failure)):
                    continue
                raise
            self._call(lambda job: job.finish_load(b""))
            self._may_restart = False
            return os.fsdecode(found)
        return None

    def _failures(self) -> type[BaseException]:
        """A lone job that catches Ctrl-C may want a last checkpoint, so the one under way is
        dropped cleanly. In a group that call is collective, and the others might never make it."""
        return BaseException if self._is_alone else Exception

    @contextmanager
    def checkpoint(self, name: str | None = None) -> Iterator[Path]:
        """All that is put in the folder becomes the checkpoint, unless the block raises on any
        rank. Then it is dropped, and the other ranks raise OSError. All writes must end within the
        block: if the files change after it, the next checkpoint(), wait() or close() raises."""
        self._call(lambda job: job.start_output(encode(name)))
        self._may_restart = False
        with self._agreeing(_native.Checkpointer.complete_output, "write the checkpoint",
                            self._failures()):
            yield self._folder()

    @contextmanager
    def restart(self) -> Iterator[Restart | None]:
        """Gives the newest whole checkpoint, to be read within the block. If that raises on any
        rank, the others raise OSError, and the next call gives an older one. Gives None only on a
        first run: if no checkpoint is usable it raises, unless `start_afresh` is set."""
        if not self._may_restart:
            raise ValueError("this Checkpointer has restarted or written a checkpoint already; "
                             "close it and make a new one to restart again")
        name = self._call(_native.Checkpointer.start_restart)
        if name is None:
            yield None
            return
        with self._agreeing(_native.Checkpointer.complete_restart, "read the checkpoint"):
            yield Restart(os.fsdecode(name), self._folder())
        self._may_restart = False

    def should_exit(self) -> bool:
        """Whether `end_time` is within `halt_margin` seconds, or `railyard halt` asks for it."""
        return self._call(_native.Checkpointer.should_exit)

    def wait_until_protected(self) -> None:
        """Returns when the last checkpoint has its checksums and parity, and so outlives a kill."""
        self._call(_native.Checkpointer.wait_until_protected)

    def wait(self) -> None:
        """Returns when the flushes that are due have committed."""
        self._call(_native.Checkpointer.wait)

    def close(self) -> None:
        """Returns when the last checkpoint has committed, unless `flush_every` is 0."""
        if self._job:
            self._call(_native.Checkpointer.finish)
            self._release()

    def _release(self) -> None:
        """Not collective. Waits until the last checkpoint is protected."""
        self._job = None
        if self in _interrupted_jobs:
            _native.await_background_work(False)
        if self._saver:
            self._saver.close()

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None or (isinstance(error, SystemExit) and not error.code):
                self.close()
            # close() is collective, so a group might hang. Its next run finishes the flush.
            elif self._is_alone and isinstance(error, (Exception, SystemExit)):
                try:
                    self.close()
                except OSError as failure:
                    warnings.warn(f"the last checkpoint is not committed: {failure}", stacklevel=2)
        finally:
            self._release()

    def _folder(self) -> Path:
        """Not collective, so it may fail on one rank alone: call it within _agreeing()."""
        return Path(os.fsdecode(self._call(_native.Checkpointer.folder)))

    @contextmanager
    def _agreeing(self, complete: Callable[[_native.Checkpointer, bool], bool], what: str,
                  failures: type[BaseException] = Exception) -> Iterator[None]:
        try:
            yield
        except failures:
            with suppress(OSError, ValueError):
                self._call(lambda job: complete(job, False))
            raise
        if not self._call(lambda job: complete(job, True)):
            raise OSError(errno.ECANCELED, f"another rank failed to {what}; see its error")

    def _call(self, call: Callable[[_native.Checkpointer], Result]) -> Result:
        if self._job is None:
            raise ValueError("the Checkpointer is closed, or was interrupted; make a new one")
        return self._run(partial(call, self._job))

    def _run(self, call: Callable[[], Result]) -> Result:
        try:
            return call() if self._main_thread_only else interruptibly(call)
        except BaseException as error:
            # Only the library's errors have exit_code. After others, the call may still be running.
            if not hasattr(error, "exit_code"):
                self._job = None
                _interrupted_jobs.append(self)
            raise


_open_jobs: weakref.WeakSet[Checkpointer] = weakref.WeakSet()
_interrupted_jobs: list[Checkpointer] = []  # Their calls may still be running.
os.register_at_fork(after_in_child=_open_jobs.clear)
os.register_at_fork(after_in_child=_interrupted_jobs.clear)


@atexit.register
def _release_open_jobs() -> None:
    """Their threads need the interpreter, and the group, to protect the last checkpoint."""
    for job in list(_open_jobs):
        job._release()
    if _interrupted_jobs:
        _native.await_background_work(True)
