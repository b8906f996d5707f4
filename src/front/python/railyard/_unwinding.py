"""Detects whether close() is being called because a `with` block raised."""

import dis
import sys
from types import FrameType

_EXIT_ON_EXCEPTION = dis.opmap["WITH_EXCEPT_START"]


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
        count += frame.f_code.co_code[frame.f_lasti] == _EXIT_ON_EXCEPTION
        frame = frame.f_back
    return count
