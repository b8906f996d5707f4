"""Moves checkpoints and datasets between compute nodes and storage, over every NIC and gateway.

A location is a path or "s3://bucket/prefix". Keyword arguments beyond a call's own are the
command's settings: `retry_count=3` is `--retry-count 3`. Failures are the matching OSError.
"""

from importlib import import_module
from types import ModuleType

from railyard import _native
from railyard._checkpoint import Checkpointer, Restart, Saved
from railyard._files import open
from railyard._groups import Group
from railyard._reader import Reader, Sample
from railyard._transfers import Change, CopySummary, Summary, Totals, copy, restore, save
from railyard._versions import (Difference, Replication, Version, diff, replicate, set_keep,
                                set_quota, snapshot, versions)

__version__ = _native.version
__all__ = ["Change", "Checkpointer", "CopySummary", "Difference", "Group", "Reader", "Replication",
           "Restart", "Sample", "Saved", "Summary", "Totals", "Version", "copy", "diff", "open",
           "replicate", "restore", "save", "set_keep", "set_quota", "snapshot", "versions"]


def __getattr__(name: str) -> ModuleType:
    """PyTorch is optional, so `railyard.torch` is imported when it is first used."""
    if name == "torch":
        return import_module("railyard.torch")
    raise AttributeError(f"module 'railyard' has no attribute {name!r}")
