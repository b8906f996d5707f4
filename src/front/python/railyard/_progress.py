"""What a transfer has done so far, for a callback or a bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from railyard import _native

_INTERVAL_S = 0.1
_BAR_CELLS = 24


@dataclass(frozen=True)
class Totals:
    files: int
    bytes: int
    moved_bytes: int
    skipped_bytes: int
    rails: dict[str, int]  # The bytes that each rail has carried.
    endpoints: dict[str, int]


Progress = Callable[[Totals], object] | bool | None


def _size(count: float) -> str:
    power = min((max(int(count), 1).bit_length() - 1) // 10, 4)
    return f"{count / 1024 ** power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count:.0f} B"


class _Bar:
    """A line on standard error. Notebooks redraw it after a carriage return, as terminals do. A
    log gets only its last state."""

    def __init__(self) -> None:
        self._began, self._line = time.monotonic(), ""
        self._redraws = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())

    def draw(self, totals: Totals) -> None:
        done = totals.moved_bytes + totals.skipped_bytes
        share = min(done / totals.bytes, 1) if totals.bytes else 0
        rate = totals.moved_bytes / max(time.monotonic() - self._began, 1e-3)
        self._line = (f"[{'#' * int(share * _BAR_CELLS):{_BAR_CELLS}}] {int(share * 100):3}% "
                      f"{_size(done)} of {_size(totals.bytes)}, {_size(rate)}/s"
                      ).ljust(len(self._line))
        if self._redraws:
            print("\r" + self._line, end="", file=sys.stderr, flush=True)

    def finish(self) -> None:
        print("" if self._redraws else self._line.rstrip(), file=sys.stderr, flush=True)


@contextmanager
def reporting(progress: Progress,
              totals: "Callable[[], _native._Totals]") -> Iterator[Callable[[], None] | None]:
    """Gives a function to call often, which reports now and then; or None, if nobody asks. A block
    that succeeds ends with one more report."""
    if progress is None or progress is False:
        yield None
        return
    if progress is not True and not callable(progress):
        raise TypeError(f"progress is {progress!r}; give a function, or True for a bar")
    bar = _Bar()
    report = progress if callable(progress) else bar.draw
    due = 0.0

    def tick() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _INTERVAL_S
            report(Totals(*totals()))

    try:
        yield tick
        report(Totals(*totals()))
    finally:
        if progress is True:
            bar.finish()
