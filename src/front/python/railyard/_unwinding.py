"""Detects whether close() is being called because a `with` block raised."""

import dis
import sys
from types import FrameType

_EXIT_ON_EXCEPTION = dis.opmap["WITH_EXCEPT_START"]
_ASYNC_EXIT_ON_EXCEPTION = bytes([_EXIT_ON_EXCEPTION, dis.opmap["GET_AWAITABLE"]])
# `async with` awaits the result of __aexit__ within this many instructions of the call.
_AWAIT_INSTRUCTIONS = 6


def _is_in_failed_exit(frame: FrameType) -> bool:
    opcodes = frame.f_code.co_code[:frame.f_lasti + 1:2][-_AWAIT_INSTRUCTIONS:]
    return opcodes[-1] == _EXIT_ON_EXCEPTION or _ASYNC_EXIT_ON_EXCEPTION in opcodes


def failed_exits() -> int:
    """How many of the callers are `with` statements that run __exit__ because of an exception.

    A file's own __exit__ would not do: TextIOWrapper, fsspec.open and pandas wrap the file, and
    call a plain close() from theirs. Nor would the exception alone, since a handler may well
    finish a file and close it."""
    error = sys.exc_info()[1]
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return 0
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame:
        count += _is_in_failed_exit(frame)
        frame = frame.f_back
    return count
