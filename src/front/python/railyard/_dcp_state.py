"""Turns a state's objects into the dicts that DCP takes, and gives those back after a load.

DCP itself does that only at the top. It pickles a model that lies deeper, and a load then leaves
that model as it was.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.stateful import Stateful

Path = tuple[str | int, ...]  # As in DCP's metadata: keys as text, and places in lists.
# May change an object's state_dict(). Returns False if the object is to stay whole instead.
Visitor = Callable[[Path, Any, Any], bool]


def _children_of(value: Any) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, Mapping) else enumerate(value)


def _expanded(value: Any, path: Path, visit: Visitor) -> Any:
    if isinstance(value, (torch.Tensor, str, int, float)):
        return value
    if path and isinstance(value, Stateful):
        fresh = value.state_dict()
        return fresh if visit(path, value, fresh) else value
    if not isinstance(value, (Mapping, list, tuple)):
        return value
    is_dict = isinstance(value, Mapping)
    if is_dict and "param_groups" in value:
        visit(path, value, value)
    children = {key: _expanded(child, (*path, str(key) if is_dict else key), visit)
                for key, child in _children_of(value)}
    if path and all(children[key] is child for key, child in _children_of(value)):
        return value
    return children if is_dict else list(children.values())


def expand(state: Any, visit: Visitor = lambda path, value, fresh: True) -> Any:
    """A dict or list that has no such object in it stays the same object."""
    if not isinstance(state, Mapping):
        raise TypeError(f"the state is a {type(state).__name__}; give a dict, such as "
                        "{'model': model, 'optimizer': optimizer}")
    return _expanded(state, (), visit)


def hand_back(state: Any, loaded: Any) -> None:
    """`loaded` is what expand() has returned for the state, filled."""
    for key, old in list(_children_of(state)):
        new = loaded[key]
        if new is old:
            continue
        if isinstance(old, Stateful):
            old.load_state_dict(new.state_dict() if isinstance(new, Stateful) else new)
        elif isinstance(old, (Mapping, list, tuple)) and _has_object(old):
            hand_back(old, new)
        elif not isinstance(state, tuple):
            state[key] = new
        elif new != old:
            raise TypeError("a tuple of the state has a value that cannot be set; give a list")


def _has_object(value: Any) -> bool:
    return isinstance(value, Stateful) or (isinstance(value, (Mapping, list, tuple)) and any(
        _has_object(child) for _, child in _children_of(value)))


def set_value(root: Any, path: Path, value: Any) -> None:
    """DCP's own would add the key "0" beside the key 0."""
    for depth, step in enumerate(path, 1):
        is_plain = not isinstance(root, Mapping) or step in root
        key = step if is_plain else next((each for each in root if str(each) == step), step)
        if depth == len(path):
            root[key] = value
        else:
            root = root[key]
