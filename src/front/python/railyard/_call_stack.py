"""What a file must learn from the call stack, since its callers have no way to say it."""

import dis
import io
import sys
import tempfile
from functools import cache
from types import FrameType
from typing import IO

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


@cache
def _empty_file() -> IO[bytes]:
    return tempfile.TemporaryFile()


def descriptor_for_dcp() -> int:
    """The result of a file's fileno(). Where that fails, torch.distributed.checkpoint syncs all the
    machine's disks, so it gets something to fsync; the close that follows makes the file durable.
    Others, such as NumPy and Pillow, would write their bytes there, and so get the usual error."""
    if sys._getframe(2).f_globals.get("__name__") != "torch.distributed.checkpoint.filesystem":
        raise io.UnsupportedOperation("fileno")
    return _empty_file().fileno()
