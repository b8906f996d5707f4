"""Passes what the setting `verbose` tells on to the logger "railyard".

The library's threads write the lines into a pipe, and so never wait for the GIL.
"""

import atexit
import logging
import os
import select
import sys
import threading
from contextlib import suppress

from railyard import _native

_PIPE_BYTES = 1 << 20
_forwarders: dict[int, "_Forwarder"] = {}  # By process, as a forked child needs its own.


class _Forwarder:
    def __init__(self) -> None:
        self._lock, self._rest = threading.RLock(), b""
        self._reading, self._writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def start(self) -> None:
        logger = logging.getLogger("railyard")
        if logger.level == logging.NOTSET:  # The setting has already chosen how much to tell.
            logger.setLevel(logging.DEBUG)
        _native.log_to(self._writing, _PIPE_BYTES)
        atexit.register(forward_pending)
        with suppress(RuntimeError):  # Python is exiting.
            threading.Thread(target=self._follow, name="railyard-log", daemon=True).start()

    def _follow(self) -> None:
        waiting = select.poll()
        waiting.register(self._reading, select.POLLIN)
        while waiting.poll():
            self.forward()

    def forward(self) -> None:
        logger = logging.getLogger("railyard")
        with self._lock:
            try:
                *lines, self._rest = (self._rest + os.read(self._reading, _PIPE_BYTES)).split(b"\n")
            except BlockingIOError:
                return
            for line in lines:
                level = logging.INFO if line.startswith(b"1") else logging.DEBUG
                text = line[1:].decode(errors="replace")
                if logger.hasHandlers():
                    logger.log(level, "%s", text)
                elif logger.isEnabledFor(level):
                    print(f"railyard: {text}", file=sys.stderr)


def begin_forwarding() -> None:
    if os.getpid() not in _forwarders:
        fresh = _Forwarder()
        if _forwarders.setdefault(os.getpid(), fresh) is fresh:
            fresh.start()


def forward_pending() -> None:
    if forwarder := _forwarders.get(os.getpid()):
        forwarder.forward()
