"""What all calls into the library share: names, settings, and Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import TypeVar

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Setting = str | int | float | bool | Iterable[str] | None
Result = TypeVar("Result")


def encode(name: Name | None) -> bytes:
    encoded = os.fsencode(b"" if name is None else name)
    if b"\0" in encoded:
        raise ValueError(f"{name!r} has a null byte")
    return encoded


def encode_all(names: Name | Iterable[Name]) -> list[bytes]:
    """One name counts as a list of one, not as its letters."""
    if isinstance(names, (str, bytes, os.PathLike)):
        return [encode(names)]
    return [encode(name) for name in names]


def settings_of(given: Mapping[str, Setting]) -> dict[str, bytes]:
    def text(value: Setting) -> str:
        if isinstance(value, (str, int, float)):
            return str(value)
        return ",".join(value or ())
    return {name.replace("_", "-"): encode(text(value))
            for name, value in given.items() if value is not None}


def interruptibly(call: Callable[[], Result], cancel: Callable[[], None] | None = None) -> Result:
    """Leaves the main thread free for signals. If a handler raises, the call is cancelled and
    waited for or, if it cannot be cancelled, left to end by itself."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        # A signal that lands on another thread does not end a wait.
        while not wait([outcome], timeout=0.1).done:
            pass
    except BaseException:
        if cancel:
            cancel()
            thread.join()
        raise
    return outcome.result()
