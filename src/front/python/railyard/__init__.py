"""Moves checkpoints and datasets between compute nodes and storage, over every NIC and gateway.

A location is a path or "s3://bucket/prefix". Keyword arguments beyond a call's own are the
command's settings: `retry_count=3` is `--retry-count 3`. Failures are the matching OSError.
"""

from importlib import import_module
from types import ModuleType

from railyard import _native
from railyard._checkpoint import Checkpointer, Restart, Saved
from railyard._containers import (ContainerInfo, Damage, Halt, PoolInfo, Scavenged, Target,
                                  Verification, cancel_transfer, create_container, create_pool,
                                  destroy_container, destroy_pool, get_halt, list_containers,
                                  query_container, query_pool, scavenge, set_attr, set_halt,
                                  set_quota, transfers, verify)
from railyard._files import open
from railyard._groups import Group
from railyard._objects import (FileInfo, Writer, exists, get, get_many, get_range, list_files, put,
                               remove, stat)
from railyard._progress import Totals
from railyard._reader import Reader, Sample
from railyard._transfers import Change, CopySummary, Summary, copy, restore, save
from railyard._versions import (Difference, Removal, Replication, Transfer, Version, Worker, diff,
                                prune, replicate, rollback, set_keep, snapshot, versions)

# It is left out of __all__, so that `import *` does not hide the built-in.
list = list_files

__version__ = _native.version
__all__ = [
    "Change", "Checkpointer", "ContainerInfo", "CopySummary", "Damage", "Difference", "FileInfo",
    "Group", "Halt", "PoolInfo", "Reader", "Removal", "Replication", "Restart", "Sample", "Saved",
    "Scavenged", "Summary", "Target", "Totals", "Transfer", "Verification", "Version", "Worker",
    "Writer", "cancel_transfer", "copy", "create_container", "create_pool", "destroy_container",
    "destroy_pool", "diff", "exists", "get", "get_halt", "get_many", "get_range", "list_containers",
    "open", "prune", "put", "query_container", "query_pool", "remove", "replicate", "restore",
    "rollback", "save", "scavenge", "set_attr", "set_halt", "set_keep", "set_quota", "snapshot",
    "stat", "transfers", "verify", "versions"]


def __getattr__(name: str) -> ModuleType:
    """PyTorch is optional and asyncio is slow to load, so these are imported when first used."""
    if name in ("aio", "torch"):
        return import_module(f"railyard.{name}")
    raise AttributeError(f"module 'railyard' has no attribute {name!r}")
