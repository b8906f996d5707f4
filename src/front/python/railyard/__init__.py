"""Moves checkpoints and datasets between compute nodes and storage, over every NIC and gateway.

A location is a path or "s3://bucket/prefix". Keyword arguments beyond a call's own are the
command's settings: `retry_count=3` is `--retry-count 3`. Failures are the matching OSError.
"""

from railyard import _native
from railyard._checkpoint import Checkpointer, Restart
from railyard._files import open
from railyard._groups import Group
from railyard._reader import Reader, Sample
from railyard._transfers import Change, CopySummary, Summary, Totals, copy, restore, save
from railyard._versions import (Difference, Replication, Version, diff, replicate, set_keep,
                                set_quota, snapshot, versions)

__version__ = _native.version
__all__ = ["Change", "Checkpointer", "CopySummary", "Difference", "Group", "Reader", "Replication",
           "Restart", "Sample", "Summary", "Totals", "Version", "copy", "diff", "open", "replicate",
           "restore", "save", "set_keep", "set_quota", "snapshot", "versions"]
