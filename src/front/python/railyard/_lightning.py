"""A Lightning plugin that stores each checkpoint as a version.

A version has the path that Lightning gave as an attribute. ModelCheckpoint looks at that path
itself, to number its files and to link or find `last.ckpt`, so a small marker file lies there.
"""

import errno
import io
import itertools
import os
import sys
import tempfile
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from railyard import _files, _native
from railyard._calls import Name, Setting, attributes_of, client_for, encode, monitored
from railyard._transfers import restore
from railyard._versions import Version, prune, versions

# Lightning comes under two names, and a Trainer takes only the plugins of its own.
if "lightning_fabric" in sys.modules and "lightning" not in sys.modules:
    from lightning_fabric.plugins import TorchCheckpointIO  # type: ignore[import]
else:
    from lightning.fabric.plugins import TorchCheckpointIO

_FILE = b"checkpoint.ckpt"
_MARKER = b"This checkpoint is in a Railyard container.\n"


def _absolute(path: Name) -> str:
    """Does not follow the last name, which may be the link `last.ckpt`."""
    text = os.fsdecode(path)
    folder, name = os.path.split(text)
    return text if "://" in text else os.path.join(os.path.realpath(folder), name)


def _is_scratch(path: Name) -> bool:
    """The tuner and ddp_spawn pass state through hidden files, which no job should resume from."""
    return os.path.basename(os.fsdecode(path)).startswith(".")


def _mark(path: str) -> None:
    if "://" not in path:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with suppress(FileExistsError), open(path, "xb") as file:
            file.write(_MARKER)


def _is_marker(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(_MARKER) + 1) == _MARKER
    return False


def _saved_as(path: str, stored: list[Version]) -> Version | None:
    return next((each for each in reversed(stored) if each.attrs.get("path") == path), None)


def _newest(stored: list[Version]) -> Version | None:
    """Training cannot go on from weights alone, so those come second."""
    full = [each for each in stored if each.attrs.get("has_optimizers") == "True"]
    return (full or stored)[-1] if stored else None


class CheckpointIO(TorchCheckpointIO):  # type: ignore[misc]
    """Makes one version of each checkpoint that Lightning saves.

        plugin = CheckpointIO("s3://bucket/run42")
        Trainer(plugins=[plugin]).fit(model, ckpt_path=plugin.resume())
    """

    # ddp_spawn pickles it, so it holds no handle.
    def __init__(self, container: Name, **settings: Setting) -> None:
        super().__init__()
        self._container = container
        self._settings: dict[str, Any] = settings
        self._resumed: str | None = None
        self._unwanted: set[str] = set()  # Paths that Lightning has removed.

    def resume(self) -> str | None:
        """The newest checkpoint's name, for `ckpt_path`. It is None only on a first run."""
        newest = _newest(self._checkpoints())
        if newest is None:
            # This raises unless it is a first run: a missing bucket or mount is not one.
            with tempfile.TemporaryDirectory() as folder:
                restore(self._container, folder, include=_FILE, if_exists=True, **self._settings)
        self._resumed = newest.name if newest else None
        return self._resumed

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Name,
                        storage_options: object = None) -> None:
        if storage_options is not None:
            raise TypeError("storage_options is not supported; give settings to CheckpointIO()")
        if _is_scratch(path):
            super().save_checkpoint(checkpoint, path)
            return
        path, content = _absolute(path), io.BytesIO()
        torch.save(checkpoint, content)
        self._unwanted.discard(path)
        attributes = {"path": path, "has_optimizers": "optimizer_states" in checkpoint}
        client, container = client_for(self._settings), encode(self._container)
        ticket = monitored(partial(_native.reserve_parts, client, container,
                                   encode(self._name_for(path)), attributes_of(attributes), 1,
                                   content.tell()))
        monitored(partial(_native.send_part, client, container, ticket, 0,
                          [(_FILE, content.getbuffer())]))
        _mark(path)
        self._prune()

    def load_checkpoint(self, path: Name, map_location: Any = "cpu",
                        weights_only: bool | None = None) -> Any:
        """Takes a version's name, a path that was saved to, or an ordinary checkpoint file."""
        text = os.fsdecode(path)
        stored = [] if _is_scratch(path) else self._versions()
        own = [each for each in stored if each.kind == "checkpoint"]
        found = (next((each for each in stored if each.name == text), None)
                 or _saved_as(_absolute(text), own) or _saved_as(os.path.realpath(text), own))
        if found is None:
            if _is_marker(text) or not ("://" in text or os.path.exists(text)):
                raise FileNotFoundError(errno.ENOENT, f"{os.fsdecode(self._container)} has no "
                                        f"checkpoint {text}; resume() gives the newest")
            return super().load_checkpoint(path, map_location, weights_only)
        checkpoint = torch.load(self._fetch(found), map_location, weights_only=weights_only)
        if found.name == self._resumed:
            # On a new node, ModelCheckpoint would give the names of its best files away again.
            for state in checkpoint.get("callbacks", {}).values():
                for best in state.get("best_k_models", ()) if isinstance(state, dict) else ():
                    with suppress(OSError):
                        _mark(best)
        return checkpoint

    def remove_checkpoint(self, path: Name) -> None:
        """The checkpoint that resume() would give stays until a newer one has been committed."""
        if _is_scratch(path):
            super().remove_checkpoint(path)
            return
        path = _absolute(path)
        self._unwanted.add(path)
        self._prune()
        if _is_marker(path):
            os.remove(path)

    def _versions(self) -> list[Version]:
        try:
            return versions(self._container, **self._settings)
        except FileNotFoundError:
            return []

    def _checkpoints(self) -> list[Version]:
        return [each for each in self._versions() if each.kind == "checkpoint"]

    def _name_for(self, path: str) -> str:
        """Files in different folders may have the same name, and must not replace each other."""
        stored, name = self._versions(), os.path.basename(path)
        taken = {each.name for each in stored
                 if each.kind != "checkpoint" or each.attrs.get("path") != path}
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(each for each in names if each not in taken)

    def _fetch(self, version: Version) -> io.BytesIO:
        with _files.open(self._container, _FILE, "rb", version=version.name,
                         **self._settings) as file:
            content = io.BytesIO(bytes(file.seek(0, os.SEEK_END)))
        monitored(partial(_native.read_version, client_for(self._settings), encode(self._container),
                          encode(version.name), [(_FILE, 0, content.getbuffer())]))
        return content

    def _prune(self) -> None:
        """Removes what Lightning has removed or saved over, except the one to resume from."""
        stored = [each for each in self._checkpoints() if "path" in each.attrs]
        newest, current = _newest(stored), {each.attrs["path"]: each for each in stored}
        for version in stored:
            path = version.attrs["path"]
            if version is not newest and (path in self._unwanted or version is not current[path]):
                # With AsyncCheckpointIO, another thread may have removed it.
                with suppress(FileNotFoundError):
                    prune(self._container, name=version.name, **self._settings)
