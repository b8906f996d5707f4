"""Copies a PyTorch state into the cache, as the files of a torch.distributed.checkpoint.

1. The ranks agree on who writes which item. That plan is kept while the state keeps its shape.
2. Each rank copies its tensors into one mapped file, and serializes its other values.
3. In the background, it copies the tensors that an optimizer guards, and rank 0 adds the metadata.
"""

import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.distributed.checkpoint import DefaultSavePlanner
from torch.distributed.tensor import DTensor

from railyard import _dcp_format as dcp_format
from railyard import _native
from railyard._dcp_state import expand
from railyard._steps import Buffers, Rest, Steps

Copy = tuple[Any, Any]  # A view of the cache's file, and the tensor that goes there.


def _signature_of(value: Any) -> object:
    """Equal signatures give equal plans, and cost far less."""
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return value.shape, value.dtype
    if isinstance(value, DTensor) and type(value._local_tensor) is torch.Tensor:
        return value.shape, value.dtype, value.placements, value.device_mesh
    is_sharded = isinstance(value, torch.Tensor) or hasattr(value, "__create_write_items__")
    return object() if is_sharded else None


def _storage_of(tensor: Any) -> int:
    local = getattr(tensor, "_local_tensor", tensor)
    return int(local.untyped_storage().data_ptr()) if dcp_format.is_raw(local) else 0


def _copy(copies: list[Copy]) -> None:
    """A copy from a GPU to pinned memory goes by DMA, so all are started before any is awaited."""
    for view, tensor in copies:
        view.copy_(tensor, non_blocking=tensor.is_cuda)
    for device in {tensor.device for _, tensor in copies if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()


class _TensorFile:
    """One of the cache's mapped files, with a view for each tensor."""

    def __init__(self, file: _native.MappedFile) -> None:
        self.file = file
        self.views: list[Any] = []
        self._bytes = torch.frombuffer(file, dtype=torch.uint8)
        self._shapes: list[tuple[Any, Any]] = []
        self._is_pinned = self._has_tried_to_pin = False

    def arrange(self, shapes: list[tuple[Any, Any]], archives: list[dcp_format.Archive]) -> None:
        if shapes == self._shapes:
            return
        self._shapes, self.views, end = [], [], 0
        memory = memoryview(self.file)  # type: ignore[arg-type]
        for (shape, dtype), archive in zip(shapes, archives):
            data_end = archive.data_offset + archive.data_bytes
            memory[end:archive.data_offset] = bytes(archive.start - end) + archive.head
            memory[data_end:archive.end] = archive.tail
            self.views.append(self._bytes[archive.data_offset:data_end].view(dtype).view(shape))
            end = archive.end
        self._shapes = shapes

    def pin(self) -> None:
        if self._has_tried_to_pin or not self.file.is_in_memory:
            return
        self._has_tried_to_pin = True
        portable = 1  # Pinned for every GPU of the process.
        code = torch.cuda.cudart().cudaHostRegister(self._bytes.data_ptr(), self._bytes.nbytes,
                                                    portable)
        self._is_pinned = int(code) == 0
        if not self._is_pinned:
            # CUDA reports the error again at the next kernel's launch, which must not be the job's.
            with suppress(RuntimeError):
                torch.ones(1, device="cuda")
            warnings.warn(f"cannot pin the cache ({code}), so saves are slower", stacklevel=1)

    def __del__(self) -> None:
        if self._is_pinned:
            torch.cuda.cudart().cudaHostUnregister(self._bytes.data_ptr())


class _LateCopies:
    """Copies that are made in the background, while the optimizers' next steps wait."""

    def __init__(self, optimizers: list[Any], copies: list[Copy], sources: dict[str, Any]) -> None:
        self._copies = copies
        self._versions = {name: (value, value._version) for name, value in sources.items()}
        self._ready = {device: torch.cuda.current_stream(device).record_event()
                       for device in {tensor.device for _, tensor in copies if tensor.is_cuda}}
        self._done = done = threading.Event()

        def wait(*step: object) -> None:
            done.wait()
        self._hooks = [optimizer.register_step_pre_hook(wait) for optimizer in optimizers]

    def run(self) -> None:
        try:
            with torch.no_grad():
                _copy([copy for copy in self._copies if not copy[1].is_cuda])
                for device, ready in self._ready.items():
                    # Or this thread would make a context on the first GPU.
                    torch.cuda.set_device(device)
                    with torch.cuda.stream(torch.cuda.Stream(device)):
                        ready.wait(torch.cuda.current_stream(device))
                        _copy([copy for copy in self._copies if copy[1].device == device])
            for name, (value, version) in self._versions.items():
                if value._version != version:
                    raise RuntimeError(f"{name} was changed before the optimizer's next step, so "
                                       "this state cannot be saved with overlap")
        finally:
            self._copies, self._versions = [], {}
            self._done.set()

    def end(self) -> None:
        """Call once run() has ended, or never will be called."""
        self._done.set()
        for hook in self._hooks:
            hook.remove()


class StateSaver:
    """Keeps what one job's saves have in common. It must not refer to its Checkpointer, which the
    background thread could then be the last to release."""

    def __init__(self) -> None:
        self._files: list[_TensorFile] = []
        self._late: _LateCopies | None = None
        self._forget_plan()

    def _forget_plan(self) -> None:
        self._signature: object = None
        self._local_plan: Any = None
        self._items: list[Any] = []
        self._shapes: list[tuple[Any, Any]] | None = None
        self._raw_indexes: list[Any] = []
        self._archives: list[dcp_format.Archive] = []
        # Only rank 0 has these.
        self._local_plans: dict[int, Any] = {}
        self._metadata: Any = None
        self._tensor_places: dict[int, dict[Any, Any]] = {}
        self._value_places: list[dict[Any, Any]] = []

    def close(self) -> None:
        """Call when nothing runs in the background."""
        self.end_late_copies()
        self._files = []

    def end_late_copies(self) -> None:
        if self._late:
            self._late.end()
        self._late = None

    def copy(self, steps: Steps, state: Any, overlap: Any) -> Rest:
        self.end_late_copies()
        planner: Any = DefaultSavePlanner()
        values: Buffers = []
        try:
            plan = steps.together(partial(self._plan_locally, planner, state), self._plan_globally)
            if plan is not None:
                self._items, self._shapes = plan.items, None
            with torch.no_grad():
                steps.together(partial(self._copy, steps, planner, overlap, values), self._collect)
        except BaseException:
            self.end_late_copies()
            self._forget_plan()
            raise
        late, metadata = self._late, self._metadata
        places = [*self._tensor_places.values(), *self._value_places]

        def rest() -> Buffers:
            if late:
                late.run()
            if metadata is None:
                return values
            return [*values, dcp_format.metadata_file(
                metadata, {index: place for each in places for index, place in each.items()})]
        return rest

    def _plan_locally(self, planner: Any, state: Any) -> Any:
        """Returns None if the plan is that of the last save."""
        planner.set_up_planner(expand(state))
        signature = (list(planner.mappings.values()),
                     list(map(_signature_of, planner.state_dict.values())))
        if signature == self._signature:
            return None
        self._signature = signature
        before, self._local_plan = self._local_plan, planner.create_local_plan()
        return None if before == self._local_plan else self._local_plan

    def _plan_globally(self, changed: list[Any]) -> list[Any]:
        if all(plan is None for plan in changed):
            return changed
        self._local_plans.update({rank: plan for rank, plan in enumerate(changed) if plan})
        plans, self._metadata = DefaultSavePlanner().create_global_plan(
            [self._local_plans[rank] for rank in range(len(changed))])
        if not self._metadata.state_dict_metadata:
            raise ValueError("the state is empty; give its tensors and values")
        return list(plans)

    def _copy(self, steps: Steps, planner: Any, overlap: Any, values: Buffers) -> Any:
        """Returns the places of the tensors, if they have moved, and of the other values."""
        tensors, others = dcp_format.resolve(planner, self._items)
        shapes = [(tensor.shape, tensor.dtype) for tensor in tensors.values()]
        tensor_places = None
        if shapes != self._shapes or list(tensors) != self._raw_indexes:
            self._shapes, self._raw_indexes = shapes, list(tensors)
            self._archives = list(dcp_format.lay_out(tensors.values()))
            tensor_places = {index: dcp_format.place_of(archive, steps.rank)
                             for index, archive in zip(tensors, self._archives)}

        optimizers = _optimizers_in(overlap)
        guarded = _storages_guarded_by(optimizers)
        early, late, sources = [], [], {}
        views = self._views_for(steps, shapes, any(each.is_cuda for each in tensors.values()))
        for view, (index, tensor) in zip(views, tensors.items()):
            if guarded and (tensor.is_cpu or tensor.is_cuda) and _storage_of(tensor) in guarded:
                late.append((view, tensor))
                sources[index.fqn] = planner.state_dict[index.fqn]
            else:
                early.append((view, tensor))
        _copy(early)
        value_places, files = dcp_format.serialize(others.values(), steps.rank)
        values += files
        if late:
            self._late = _LateCopies(optimizers, late, sources)
        return tensor_places, dict(zip(others, value_places))

    def _views_for(self, steps: Steps, shapes: list[tuple[Any, Any]], pins: bool) -> list[Any]:
        path = dcp_format.tensors_path(steps.rank).encode()
        mapped = steps.map_files([(path, self._archives[-1].end)] if shapes else [])
        self._files = [file for file in self._files if not file.file.is_retired]
        if not mapped:
            return []
        known = [file for file in self._files if file.file is mapped[0]]
        # Views that were made in inference mode could not be written by a later save.
        with torch.inference_mode(False):
            file = known[0] if known else _TensorFile(mapped[0])
            file.arrange(shapes, self._archives)
        if not known:
            self._files.append(file)
        if pins:
            file.pin()
        return file.views

    def _collect(self, reports: list[Any]) -> list[None]:
        self._tensor_places.update(
            {rank: places for rank, (places, _) in enumerate(reports) if places is not None})
        self._value_places = [places for _, places in reports]
        return [None] * len(reports)


def _optimizers_in(overlap: Any) -> list[Any]:
    given = [] if overlap is None else list(overlap) if isinstance(overlap, Iterable) else [overlap]
    if not all(isinstance(each, torch.optim.Optimizer) for each in given):
        raise TypeError(f"overlap is {overlap!r}; give an optimizer, or a list of them")
    return given


def _storages_guarded_by(optimizers: list[Any]) -> set[int]:
    tensors = [parameter for optimizer in optimizers for group in optimizer.param_groups
               for parameter in group["params"]]
    tensors += [value for optimizer in optimizers for state in optimizer.state.values()
                if isinstance(state, dict) for value in state.values()]
    return set(map(_storage_of, tensors)) - {0}
