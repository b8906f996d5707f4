"""A job of careless_user.py: it restarts, and then writes the checkpoints that it is told to."""

import json
import os
import shutil
import signal
import sys
import warnings
from contextlib import suppress

import railyard


class Diverged(Exception):
    pass


def say(event, value=None):
    os.write(1, json.dumps([event, value]).encode() + b"\n")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def write_checkpoint(job, name, folder, fate):
    with job.checkpoint(name) as destination:
        shutil.copytree(folder, destination, symlinks=True, dirs_exist_ok=True)
        if fate == "raises":
            raise Diverged
        if fate == "dies in it":
            die()
    job.wait_until_protected()
    say("accepted" if fate == "bad" else f"completed {name}", name)
    if fate == "dies after it":
        die()


def run(container, keep, start_afresh, plan):
    os.makedirs("cache", exist_ok=True)
    with railyard.Checkpointer(container, cache="cache", keep=keep,
                               start_afresh=start_afresh) as job:
        with job.restart() as found:
            if found:
                shutil.copytree(found.folder, "restarted", symlinks=True)
        say("restart", found and found.name)
        for step in plan:
            with suppress(OSError if step["fate"] == "bad" else Diverged):
                write_checkpoint(job, **step)


if __name__ == "__main__":
    warnings.formatwarning = lambda message, *_: f"railyard: {message}\n"
    try:
        run(**json.loads(sys.argv[1]))
    except OSError as error:
        print(f"railyard: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
