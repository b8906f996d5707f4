"""Kills a command at a point that a seed chooses, not at a time."""

import random
import threading
from collections.abc import Callable
from contextlib import closing

from harness.command import Job, Railyard, Result, Word
from harness.crew import traced
from harness.gateway import Forward, Gateway
from harness.messages import Reply, Request

_CALLS = ("rename,renameat,renameat2", "rename,renameat,renameat2", "fsync,fdatasync,syncfs",
          "unlink,unlinkat", "mkdir,mkdirat", "pwrite64")


def kill_at_a_system_call(command: Railyard, dice: random.Random, *words: Word) -> Result:
    """Each thread counts its own calls. If none makes enough, the command ends by itself."""
    calls, count = dice.choice(_CALLS), dice.choice((1, 2, 2, 3, 3, 4, 5, 7))
    return traced(command, "/dev/null", "-e", f"trace={calls}",
                  "-e", f"inject={calls}:signal=SIGKILL:when={count}")(*words, code=None)


def kill_at_a_request(command: Railyard, dice: random.Random, new_gateway: Callable[[], Gateway],
                      *words: Word) -> Result:
    """The store has applied the last write, and applies none after this returns."""
    writes_left = dice.choice((1, 2, 3, 4, 6, 8, 10, 12, 15, 20))
    one_at_a_time = threading.Lock()

    def count_down(request: Request, forward: Forward) -> Reply:
        nonlocal writes_left
        with one_at_a_time:
            if writes_left:
                reply = forward(request)
                writes_left -= 1
                if writes_left:
                    return reply
                job.process.kill()
        raise ConnectionAbortedError

    gateway = new_gateway()
    gateway.inject(count_down, lambda request: request.method not in ("GET", "HEAD"))
    with closing(gateway):
        with one_at_a_time:
            job: Job = command.via(gateway).start(*words)
        return job.finish(None)
