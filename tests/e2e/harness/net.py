"""Runs `net check`."""

import time
from typing import Any

from harness.command import Railyard
from harness.places import Prefix

_DATE_RESOLUTION_S = 1


def check_with_clock_error(railyard: Railyard, place: Prefix,
                           code: int | None) -> tuple[Any, float]:
    """The report, and how far off its clock skew may be: no reply was older than the command."""
    began = time.monotonic()
    report = railyard.json("net", "check", place / "", code=code)
    return report, time.monotonic() - began + _DATE_RESOLUTION_S
