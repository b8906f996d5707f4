"""Datasets for PyTorch, and checkpoints through its own calls, Lightning or Hugging Face."""

from importlib import import_module
from typing import TYPE_CHECKING

from railyard._dataset import Dataset, Loader
from railyard._dcp_storage import StorageReader, StorageWriter
from railyard._safetensors import load_safetensors

# The optional names are left out, so that `import *` needs neither framework.
__all__ = ["Dataset", "Loader", "StorageReader", "StorageWriter", "load_safetensors"]
_OPTIONAL = {"CheckpointIO": "railyard._lightning", "TrainerCallback": "railyard._trainer"}

if TYPE_CHECKING:
    from railyard._lightning import CheckpointIO as CheckpointIO  # noqa: F401
    from railyard._trainer import TrainerCallback as TrainerCallback  # noqa: F401
else:
    def __getattr__(name: str) -> type:
        if name not in _OPTIONAL:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_OPTIONAL[name]), name)
