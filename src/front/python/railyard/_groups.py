"""How the ranks of a job pass bytes to each other."""

import copy
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

Messages = Sequence[tuple[int, memoryview]]
# Each exchange waits for the GIL, so parity goes in large messages.
_MESSAGE_BYTES = 4 << 20


class Group(Protocol):
    """A group may also have `duplicate()`. That returns the same ranks as a group which a second
    thread may use at the same time, and which the first keeps alive. Parity is then made in the
    background."""

    rank: int
    size: int

    def exchange(self, outgoing: Messages, incoming: Messages) -> None:
        """Starts all the messages, each a peer and its bytes, and returns when all have ended.
        Messages between two ranks are matched in order. The views must not be kept."""


class MpiGroup:
    message_bytes = _MESSAGE_BYTES

    def __init__(self, communicator: Any) -> None:
        self._mpi = sys.modules["mpi4py.MPI"]
        # A duplicate communicator keeps Railyard's messages apart from the application's.
        self._communicator = communicator.Dup()
        self.rank: int = communicator.Get_rank()
        self.size: int = communicator.Get_size()
        self.main_thread_only: bool = self._mpi.Query_thread() < self._mpi.THREAD_SERIALIZED

    def exchange(self, outgoing: Messages, incoming: Messages) -> None:
        self._mpi.Request.Waitall(
            [self._communicator.Irecv(view, peer) for peer, view in incoming]
            + [self._communicator.Isend(view, peer) for peer, view in outgoing])

    def duplicate(self) -> "MpiGroup | None":
        level = self._communicator.allreduce(self._mpi.Query_thread(), self._mpi.MIN)
        if level < self._mpi.THREAD_MULTIPLE:
            return None
        self._duplicate = MpiGroup(self._communicator)
        return self._duplicate


class TorchGroup:
    message_bytes = _MESSAGE_BYTES

    def __init__(self, group: Any) -> None:
        self._torch = sys.modules["torch"]
        distributed = self._torch.distributed
        if group is None:
            # NCCL cannot send from host memory.
            group = distributed.new_group(backend="gloo")
        elif "gloo" not in distributed.get_backend(group):
            raise ValueError("the process group cannot send from host memory; give a Gloo group")
        self._group = group
        self._first_tag = 0
        self._sent: Counter[int] = Counter()
        self._received: Counter[int] = Counter()
        self.rank: int = group.rank()
        self.size: int = group.size()

    def exchange(self, outgoing: Messages, incoming: Messages) -> None:
        works = []
        for start, counts, messages in ((self._group.recv, self._received, incoming),
                                        (self._group.send, self._sent, outgoing)):
            for peer, view in messages:
                counts[peer] += 1
                tensor = self._torch.frombuffer(view, dtype=self._torch.uint8)
                works.append(start([tensor], peer, self._first_tag + counts[peer] % 2**29))
        for work in works:
            work.wait()

    def duplicate(self) -> "TorchGroup":
        other = self._duplicate = copy.copy(self)
        other._first_tag, other._sent, other._received = 2**29, Counter(), Counter()
        return other


def group_of(given: Any) -> Group | None:
    """Adapts `given` to a Group. Imports neither mpi4py nor PyTorch: a caller that passes one of
    their groups has imported it already."""
    mpi, distributed = sys.modules.get("mpi4py.MPI"), sys.modules.get("torch.distributed")
    if given is None or hasattr(given, "exchange"):
        own: Group | None = given
        return own
    if mpi and isinstance(given, mpi.Intracomm):
        return MpiGroup(given)
    if distributed and (given is distributed or given is distributed.group.WORLD):
        return TorchGroup(None)
    if distributed and isinstance(given, distributed.ProcessGroup):
        return TorchGroup(given)
    raise TypeError(f"{given!r} is no group; give an mpi4py communicator, torch.distributed, "
                    "one of its process groups, or a railyard.Group")
