"""Mounts of Railyard and of rclone, each in a mount namespace that ends with its daemon."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.movers import REMOTE, Mover, Railyard, environment
from bench.plan import MEMORY, CannotRun, scratch
from bench.process import Command
from lab import testbed

ON_THIS_HOST = ("unshare", "--mount")


@dataclass(frozen=True)
class Mount:
    folder: Path
    daemon: int

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.daemon}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def need_mounts(railyard: Railyard) -> None:
    if not (railyard.program.parents[1] / "libexec/railyard-fuse").exists():
        raise CannotRun("needs a build with libfuse")
    if not testbed.can_build_lab() or not Path("/dev/fuse").exists():
        raise CannotRun("needs root and /dev/fuse")


@contextmanager
def mounted(mover: Mover, endpoints: Sequence[str],
            wrapper: Sequence[str] = ON_THIS_HOST) -> Iterator[Mount]:
    """The daemon is killed at the end, so only what close has stored is kept."""
    with scratch(MEMORY) as folder:
        if isinstance(mover, Railyard):
            words = [str(mover.program), "mount", "--foreground", f"s3://{REMOTE}"]
        else:
            words = ["rclone", "mount", "--config=", "--s3-provider=Minio", "--s3-env-auth",
                     "--s3-no-check-bucket", f"--s3-endpoint={endpoints[0]}", f":s3:{REMOTE}"]
        command = Command([*wrapper, *words, str(folder)],
                          {**environment(), "S3_ENDPOINT_URIS": ",".join(endpoints)})
        with command.start() as process:
            table = Path(f"/proc/{process.id}/mounts")
            if not process.wait_until(lambda: f" {folder} " in table.read_text()):
                process.finish()
            yield Mount(Path(f"/proc/{process.id}/root{folder}"), process.id)
