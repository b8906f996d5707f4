"""The steps of a save from memory, or of a load into it, which all ranks take together."""

import errno
import pickle
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from railyard import _native
from railyard._calls import Result

Value = TypeVar("Value")
Buffers = list[tuple[bytes, Any]]  # Each a path and its bytes.
Ranges = list[tuple[bytes, int, Any]]  # Each a path, an offset and the memory to fill.
Rest = Callable[[], Buffers]  # Finishes a save in the background, and returns more files.


class Call(Protocol):
    def __call__(self, call: Callable[[_native.Checkpointer], Result]) -> Result: ...


class Steps:
    """Its calls are collective, and fail on all ranks or on none, but for map_files()."""

    def __init__(self, call: Call, rank: int) -> None:
        self._call = call
        self.rank = rank

    def map_files(self, sizes: list[tuple[bytes, int]]) -> list[_native.MappedFile]:
        return self._call(lambda job: job.map_files(sizes))

    def sizes_of(self, paths: list[bytes]) -> list[int]:
        return self._call(lambda job: job.sizes_of(paths))

    def read(self, ranges: Ranges) -> None:
        self._call(lambda job: job.read(ranges))

    def together(self, step: Callable[[], Value],
                 combine: Callable[[list[Value]], list[Any]] | None = None) -> Any:
        """Runs `step` on each rank. Rank 0 turns all their results into an answer for each. If
        either raises, so does that rank, and the others raise OSError."""
        own: Exception | None = None
        try:
            report = pickle.dumps((None, step()))
        except Exception as error:
            own, report = error, pickle.dumps((f"rank {self.rank} has failed: {error!r}", None))
        reports = [pickle.loads(each) for each in self._call(lambda job: job.gather(report))]
        failure = next((failure for failure, _ in reports if failure), None)
        answers: list[bytes] = []
        if reports and not failure:
            try:
                values = [value for _, value in reports]
                answers = [pickle.dumps((None, answer))
                           for answer in (combine(values) if combine else [None] * len(values))]
            except Exception as error:
                own, failure = error, f"rank 0 has failed: {error!r}"
        if failure:
            answers = [pickle.dumps((failure, None))] * len(reports)
        failure, answer = pickle.loads(self._call(lambda job: job.scatter(answers)))
        try:
            if failure:
                raise own or OSError(errno.ECANCELED, failure)
        finally:
            own = None  # Its traceback holds this frame.
        return answer

    def holds_for_any(self, step: Callable[[], bool]) -> bool:
        return bool(self.together(step, lambda flags: [any(flags)] * len(flags)))
