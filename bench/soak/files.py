"""Changes one container's files through a mount that lasts, and through others that are killed."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from bench.mounts import Mount, mounted
from bench.movers import REMOTE
from bench.plan import MEMORY, scratch
from bench.process import CommandFailed
from bench.sample import KIB, MIB
from bench.soak.site import FAILED, Site, files_in

CONTAINER = f"s3://{REMOTE}"
NAMES = [f"file-{number}" for number in range(12)]

Files = dict[str, bytes]
Change = tuple[Callable[[Path], None], Files]  # How to make it, and the files afterwards.


def write_at(path: Path, offset: int, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.seek(offset)
        file.write(data)


def read_past_the_kernel(path: Path) -> bytes:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()


class Editor:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._files: Files = {}

    def run(self) -> None:
        site = self._site
        with self._mount() as lasting:
            self._lasting = lasting.folder
            steps = (self._change, self._read, self._kill_a_mount, self._restore, self._prune)
            while site.goes_on_after(1.5):
                try:
                    site.random.choices(steps, weights=(20, 20, 3, 1, 1))[0]()
                except (CommandFailed, OSError) as failure:
                    site.fault(FAILED, failure)
                    self._files = self._look()
                self._weigh(lasting.daemon)
        self._restore()

    def _mount(self) -> AbstractContextManager[Mount]:
        """With so small a budget, the caches are full long before growth is judged."""
        lab = self._site.lab
        self._site.count("mounts")
        return mounted(self._site.railyard, lab.endpoints,
                       [*lab.on_client, "env", "RAILYARD_MEMORY=16MiB"])

    def _weigh(self, daemon: int) -> None:
        status = Path(f"/proc/{daemon}/status").read_text()
        self._site.tally.memory_bytes.append(int(status.partition("RssAnon:")[2].split()[0]) * KIB)
        self._site.tally.descriptors.append(len(os.listdir(f"/proc/{daemon}/fd")))

    def _draw_change(self) -> Change:
        """Each is one commit, so a kill leaves the files as before it, or as after."""
        noise, files = self._site.random, dict(self._files)
        name, other = noise.sample(NAMES, 2)
        old = files.pop(name, None)
        kind = noise.choices(("write", "rename", "remove"), (6, 1, 1))[0] if old else "write"
        old = old or b""
        if kind == "remove":
            return lambda root: (root / name).unlink(), files
        if kind == "rename":
            return lambda root: os.rename(root / name, root / other), {**files, other: old}
        offset = noise.randrange(MIB)
        data = noise.randbytes(1 + noise.randrange(noise.choices((64 * KIB, 5 * MIB), (9, 1))[0]))
        files[name] = old[:offset].ljust(offset, b"\0") + data + old[offset + len(data):]
        return lambda root: write_at(root / name, offset, data), files

    def _change(self) -> None:
        make, after = self._draw_change()
        make(self._lasting)
        self._files = after
        self._site.count("changes")

    def _read(self) -> None:
        if self._files:
            name = self._site.random.choice(sorted(self._files))
            self._site.compare({name: read_past_the_kernel(self._lasting / name)},
                               {name: self._files[name]}, "the lasting mount")

    def _look(self) -> Files:
        """After a commit, which no late request of a killed mount can follow."""
        os.setxattr(self._lasting, "user.settled", self._site.random.randbytes(8))
        return {name: read_past_the_kernel(self._lasting / name)
                for name in os.listdir(self._lasting)}

    def _kill_a_mount(self) -> None:
        site, after = self._site, self._files
        with self._mount() as doomed:
            killer = threading.Timer(site.random.random(), os.kill, (doomed.daemon, signal.SIGKILL))
            killer.start()
            with suppress(OSError):
                while killer.is_alive():
                    make, after = self._draw_change()
                    make(doomed.folder)
                    self._files = after
                    site.count("changes")
            killer.join(0.1)
            if killer.is_alive():
                site.fault(FAILED, "a mount refused a change before it was killed")
            killer.join()
        site.count("kills")
        found = self._look()
        just_created = {name: b"" for name in after.keys() - self._files.keys()}
        lawful = (after, {**self._files, **just_created})
        site.compare(found, found if found in lawful else self._files, "a killed mount")
        self._files = found

    def _restore(self) -> None:
        if self._files:
            with scratch(MEMORY) as target:
                self._site.insist("restore", CONTAINER, target)
                self._site.compare(files_in(target), self._files, "the edited tree")
            self._site.count("restores")

    def _prune(self) -> None:
        site = self._site
        if site.attempt("prune", CONTAINER, "--keep=1", kill_at=site.moment_to_kill()) is not None:
            site.count("prunes")
