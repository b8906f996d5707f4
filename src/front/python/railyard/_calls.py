"""What all calls into the library share: names, settings, threads and cancellation."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TypeVar

from railyard import _native
from railyard._logging import begin_forwarding, forward_pending
from railyard._progress import Progress, reporting

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Setting = Name | int | float | bool | Iterable[str] | None
Result = TypeVar("Result")

# As many requests as the reader has under way: enough for a store that is 30 ms away.
CALLS_AT_ONCE = 64
_KEYS = {"aws_access_key_id", "aws_secret_access_key"}
_CREDENTIALS = {*_KEYS, "aws_session_token"}


def encode(name: Name | None) -> bytes:
    encoded = os.fsencode(b"" if name is None else name)
    if b"\0" in encoded:
        raise ValueError(f"{name!r} has a null byte")
    return encoded


def each_of(names: Name | Iterable[Name]) -> Iterable[Name]:
    """A single name is treated as a list of one, not as its characters."""
    return [names] if isinstance(names, (str, bytes, os.PathLike)) else names


def encode_all(names: Name | Iterable[Name]) -> list[bytes]:
    return [encode(name) for name in each_of(names)]


def attributes_of(attrs: Mapping[str, object] | None) -> dict[bytes, bytes]:
    return {encode(key): encode(str(value)) for key, value in (attrs or {}).items()}


def choice_of(**switches: bool) -> int:
    """The position, from 1, of the one switch that is on, or 0 for none."""
    chosen = [name for name, on in switches.items() if on]
    if len(chosen) > 1:
        raise ValueError(f"{' and '.join(chosen)} contradict each other; give one of them")
    return list(switches).index(chosen[0]) + 1 if chosen else 0


def _variables_for(credentials: Mapping[str, Setting],
                   others: Mapping[str, Setting]) -> dict[str, bytes]:
    """The environment in which the library finds these credentials, and no others."""
    if not all(isinstance(value, str) and value.strip() and "\0" not in value
               for value in map(credentials.get, _KEYS)):
        raise ValueError("give both aws_access_key_id and aws_secret_access_key, as text")
    choice_of(aws_access_key_id=True, profile=bool(others.get("profile")),
              anonymous=bool(others.get("anonymous")))
    return {"RAILYARD_PROFILE": b"", "RAILYARD_ANONYMOUS": b"", "AWS_CREDENTIAL_EXPIRATION": b"",
            **{name.upper(): os.fsencode(str(credentials.get(name, ""))) for name in _CREDENTIALS}}


def settings_of(given: Mapping[str, Setting]) -> dict[str, bytes]:
    """Joins a list with commas, but gives each header a line, as its value may hold commas."""
    given = {name: value for name, value in given.items() if value is not None}
    credentials = {name: given.pop(name) for name in _CREDENTIALS & given.keys()}
    settings = {"AWS_REGION" if name == "aws_region" else name.replace("_", "-"):
                (b"\n" if name == "header" else b",").join(
                    encode_all(str(value) if isinstance(value, (int, float)) else value or ""))
                for name, value in given.items()}
    if settings.get("verbose", os.environb.get(b"RAILYARD_VERBOSE")) not in (None, b"0", b"False"):
        begin_forwarding()
    return settings | _variables_for(credentials, given) if credentials else settings


class Cancellation:
    """Cancels the library's calls that `run` has made on other threads, or will make."""

    def __init__(self) -> None:
        self._is_cancelled = False
        self._running: set[Callable[[], None]] = set()

    def run(self, call: Callable[[], Result]) -> Result:
        context = copy_context()
        context.run(_cancellation.set, self)
        return context.run(call)

    def cancel(self) -> None:
        self._is_cancelled = True
        for cancel in self._running.copy():
            cancel()

    @contextmanager
    def covering(self, cancel: Callable[[], None]) -> Iterator[None]:
        self._running.add(cancel)
        try:
            if self._is_cancelled:
                cancel()
            yield
        finally:
            self._running.discard(cancel)


_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


@contextmanager
def cancelled_by(cancel: Callable[[], None] | None) -> Iterator[None]:
    """Tells the Cancellation that this thread runs under, if any, how to end the block."""
    with (_cancellation.get() or Cancellation()).covering(cancel or (lambda: None)):
        yield


def interruptibly(call: Callable[[], Result], cancel: Callable[[], None] | None = None,
                  tick: Callable[[], None] | None = None) -> Result:
    """Runs `call` on another thread, so that this one can handle signals and call `tick`. If either
    raises, the call is cancelled and waited for or, with no `cancel`, left to end by itself."""
    # A file that was left open is closed during Python's shutdown, when no new thread would run.
    if sys.is_finalizing():
        return call()
    with cancelled_by(cancel):
        if tick or threading.current_thread() is threading.main_thread():
            return _on_own_thread(call, cancel, tick)
        return call()


def _on_own_thread(call: Callable[[], Result], cancel: Callable[[], None] | None,
                   tick: Callable[[], None] | None) -> Result:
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
            if tick:
                tick()
    except BaseException:
        if cancel:
            cancel()
            thread.join()
        raise
    return outcome.result()


def together(calls: Iterable[Callable[[], Result]], at_once: int = CALLS_AT_ONCE) -> list[Result]:
    """Makes the calls on many threads, and returns their results in order. After a failure it
    begins no more, and raises it once the others have ended."""
    numbered = list(enumerate(calls))
    if len(numbered) <= 1:
        return [call() for _, call in numbered]
    waiting, results = iter(numbered), dict[int, Result]()
    failures: list[BaseException] = []
    cancellation = Cancellation()

    def work() -> None:
        try:
            while not failures and (next_one := next(waiting, None)):
                results[next_one[0]] = cancellation.run(next_one[1])
        except BaseException as error:
            failures.append(error)

    with cancelled_by(cancellation.cancel), ThreadPoolExecutor(at_once) as threads:
        try:
            workers = [threads.submit(work) for _ in numbered[:at_once]]
            while wait(workers, timeout=0.1).not_done:
                pass
        except BaseException as error:
            failures.append(error)
            cancellation.cancel()
            raise
    if failures:
        raise failures[0]
    return [results[number] for number, _ in numbered]


def client_for(settings: Mapping[str, Setting]) -> _native.Client:
    return _native.Client(settings_of(settings))


def monitored(call: Callable[[_native.Monitor], Result], progress: Progress = None) -> Result:
    """Makes a call with a monitor, through which Ctrl-C cancels it and `progress` watches it."""
    monitor = _native.Monitor()
    with reporting(progress, monitor.progress) as tick:
        try:
            return interruptibly(partial(call, monitor), monitor.cancel, tick)
        finally:
            forward_pending()
