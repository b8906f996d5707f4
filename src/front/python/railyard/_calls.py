"""What all calls into the library share: names, settings, and Ctrl-C."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from railyard import _native

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Setting = Name | int | float | bool | Iterable[str] | None
Result = TypeVar("Result")


def encode(name: Name | None) -> bytes:
    encoded = os.fsencode(b"" if name is None else name)
    if b"\0" in encoded:
        raise ValueError(f"{name!r} has a null byte")
    return encoded


def encode_all(names: Name | Iterable[Name]) -> list[bytes]:
    """Encodes each name. A single name is treated as a list of one, not as its characters."""
    if isinstance(names, (str, bytes, os.PathLike)):
        return [encode(names)]
    return [encode(name) for name in names]


def attributes_of(attrs: Mapping[str, object] | None) -> dict[bytes, bytes]:
    return {encode(key): encode(str(value)) for key, value in (attrs or {}).items()}


def choice_of(**switches: bool) -> int:
    """The position, from 1, of the one switch that is on, or 0 for none."""
    chosen = [name for name, on in switches.items() if on]
    if len(chosen) > 1:
        raise ValueError(f"{' and '.join(chosen)} contradict each other; give one of them")
    return list(switches).index(chosen[0]) + 1 if chosen else 0


def settings_of(given: Mapping[str, Setting]) -> dict[str, bytes]:
    """Joins a list with commas, but gives each header a line, as its value may hold commas."""
    return {name.replace("_", "-"): (b"\n" if name == "header" else b",").join(
                encode_all(str(value) if isinstance(value, (int, float)) else value))
            for name, value in given.items() if value is not None}


def interruptibly(call: Callable[[], Result], cancel: Callable[[], None] | None = None) -> Result:
    """Runs `call` on another thread, so that the main thread can handle signals. If a handler
    raises, the call is cancelled and waited for or, with no `cancel`, left to end by itself."""
    # A file that was left open is closed during Python's shutdown, when no new thread would run.
    if sys.is_finalizing() or threading.current_thread() is not threading.main_thread():
        return call()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # At the limit of threads, or in an exit handler of Python 3.12.
        return call()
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


def client_for(settings: dict[str, Setting]) -> _native.Client:
    return _native.Client(settings_of(settings))


def monitored(call: Callable[[_native.Monitor], Result]) -> Result:
    """Makes a call with a monitor, through which Ctrl-C cancels it."""
    monitor = _native.Monitor()
    return interruptibly(partial(call, monitor), monitor.cancel)
