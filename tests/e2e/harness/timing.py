"""For claims that hold only while the machine keeps up.

Railyard rightly races a request or takes over a share when something stalls for a second, and it
cannot tell a busy machine from a fault. So "nothing is sent twice" is true of an undisturbed run:

    with unless_disturbed():
        assert gateway.bytes(is_data) == size

If that fails, the test starts afresh with no other beside it. A fault fails every time. A failure
anywhere else is final, so checks of data and of exit codes belong outside wherever they can.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

MOST_TRIES = 4

_DISTURBED = pytest.StashKey[str]()


class Disturbed(AssertionError):
    pass


@contextmanager
def unless_disturbed() -> Iterator[None]:
    try:
        yield
    except AssertionError as failure:
        raise Disturbed(*failure.args) from failure


@contextmanager
def _turn(folder: Path, alone: bool) -> Iterator[None]:
    with open(folder / "door", "w") as door, open(folder / "room", "w") as room:
        # Whoever waits for the room holds the door, or it would never empty.
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(door, fcntl.LOCK_UN)
        yield


def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if call.excinfo and call.excinfo.errisinstance(Disturbed):
        item.stash[_DISTURBED] = str(call.excinfo.value).partition("\n")[0][:200]


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool:
    assert item.config.cache
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for attempt in range(MOST_TRIES):
        with _turn(item.config.cache.mkdir("turns"), alone=attempt > 0):
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if _DISTURBED not in item.stash:
            break
        item.warn(pytest.PytestWarning(f"disturbed: {item.stash[_DISTURBED]}"))
        del item.stash[_DISTURBED]
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
