"""Real S3 servers and the four-rail lab, for the tests and the benchmark.

Each context manager yields once the bucket BUCKET exists, and leaves nothing behind.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

BUCKET = "lab"
ACCESS_KEY = "labadmin"
SECRET_KEY = "labsecret123"
REGION = "us-east-1"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}
SIGNED_CURL = (
    "curl", "--silent", "--show-error", "--fail", "--noproxy", "*",
    "--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}",
    "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD",
)
RAILS = ("rail0", "rail1", "rail2", "rail3")
GATEWAYS = ("gw0", "gw1", "gw2", "gw3")

_SCRIPTS = Path(__file__).resolve().parent
_START_TIMEOUT_S = 60


@dataclass(frozen=True)
class Server:
    """An S3 server on loopback."""

    name: str
    url: str
    ca_bundle: Path | None = None

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point a client at this server."""
        trust = {"AWS_CA_BUNDLE": str(self.ca_bundle)} if self.ca_bundle else {}
        return {**CREDENTIALS, **trust, "S3_ENDPOINT_URIS": self.url}


@dataclass(frozen=True)
class Lab:
    """The cluster that the script `lab` builds. A link is one of RAILS or GATEWAYS."""

    name: str
    mbit: int
    store: str | None = None  # A value for LAB_STORE.
    endpoints = tuple(f"http://198.18.0.{host}:9000" for host in range(101, 105))

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point a client at all four gateways."""
        return {**CREDENTIALS, "S3_ENDPOINT_URIS": ",".join(self.endpoints)}

    @property
    def on_client(self) -> list[str]:
        """Put before a command to run it on the client. The process id is the command's own."""
        return [shutil.which("ip") or "/sbin/ip", "netns", "exec", f"{self.name}-client"]

    def rate(self, link: str, mbit: int) -> None:
        self.control("rate", link, str(mbit))

    def link_down(self, link: str) -> None:
        self.control("link", link, "down")

    def link_up(self, link: str) -> None:
        self.control("link", link, "up")

    def blackhole(self, *link_or_rail_and_gateway: str) -> None:
        self.control("blackhole", *link_or_rail_and_gateway)

    def heal(self, *link_or_rail_and_gateway: str) -> None:
        self.control("heal", *link_or_rail_and_gateway)

    def reset(self) -> None:
        """Undoes every fault. Byte counts keep running."""
        self.control("reset", str(self.mbit))

    def bytes(self, link: str, direction: Literal["tx", "rx"] | None = None) -> int:
        """The kernel's count of what the link's host has sent, received, or both."""
        return int(self.control("bytes", link, *([direction] if direction else [])))

    def all_bytes(self) -> dict[str, int]:
        """What each link's host has sent and received. Quick enough to watch a transfer with."""
        return {link["ifname"]: link["stats64"]["tx"]["bytes"] + link["stats64"]["rx"]["bytes"]
                for host in ("client", "store") for link in json.loads(subprocess.check_output(
                    [self.on_client[0], "-n", f"{self.name}-{host}", "-json", "-stats", "link"]))}

    def control(self, *arguments: str) -> str:
        chosen = {"LAB_NAME": self.name, **({"LAB_STORE": self.store} if self.store else {})}
        return subprocess.check_output(
            [_SCRIPTS / "lab", *arguments], env={**os.environ, **chosen}, text=True)


def has_minio() -> bool:
    return shutil.which("minio") is not None


def can_build_lab() -> bool:
    """Root alone is not enough: a container may lack the right to make network namespaces."""
    probe = ["unshare", "--net", "--mount", "true"]
    return os.geteuid() == 0 and subprocess.run(probe, capture_output=True).returncode == 0


@contextmanager
def reserved_port() -> Iterator[int]:
    """It refuses connections until a server listens on it, and is given to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield int(holder.getsockname()[1])


@contextmanager
def lab(mbit: int = 200, name: str | None = None, store: str | None = None) -> Iterator[Lab]:
    """Needs root. The name is, by default, one that no other process uses."""
    cluster = Lab(name or f"railyard-{os.getpid()}", mbit, store)
    try:
        cluster.control("up", str(mbit))
        yield cluster
    finally:
        cluster.control("down")


@contextmanager
def ceph_gateway() -> Iterator[Server]:
    """Ceph's gateway, with its objects in memory. Takes about ten seconds to start."""
    with (reserved_port() as port,
          tempfile.TemporaryDirectory(prefix="ceph-", ignore_cleanup_errors=True) as state):
        try:
            subprocess.run([_SCRIPTS / "start-rgw", state, str(port)], check=True)
            yield Server("ceph", f"http://127.0.0.1:{port}")
        finally:
            for pid_file in Path(state).glob("*.pid"):
                with suppress(ProcessLookupError):
                    os.kill(int(pid_file.read_text()), signal.SIGKILL)


@contextmanager
def minio_server(tls: bool = False, parent: Path | None = None) -> Iterator[Server]:
    """MinIO, with its objects in a temporary folder under `parent`.

    With `tls`, its certificate is self-signed and valid for 127.0.0.1 and localhost.
    """
    with (reserved_port() as port,
          tempfile.TemporaryDirectory(prefix="minio-", dir=parent) as folder):
        address, state = f"127.0.0.1:{port}", Path(folder)
        server = Server("minio", f"http://{address}")
        if tls:
            server = Server("minio", f"https://{address}", make_certificate(state / "certs"))
        with open(state / "log", "wb") as log:
            process = subprocess.Popen(
                ["minio", "server", "--quiet", "--address", address,
                 "--certs-dir", str(state / "certs"), str(state / "data")],
                env={"PATH": os.environ["PATH"], "HOME": folder,
                     "MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY,
                     "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"},
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _START_TIMEOUT_S
            while not _make_bucket(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"MinIO did not start: {(state / 'log').read_text()}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
            process.wait()


def _make_bucket(server: Server) -> bool:
    trust = ["--cacert", str(server.ca_bundle)] if server.ca_bundle else []
    request = [*SIGNED_CURL, *trust, "--request", "PUT", f"{server.url}/{BUCKET}"]
    return subprocess.run(request, capture_output=True).returncode == 0


def make_certificate(folder: Path) -> Path:
    """A self-signed one for 127.0.0.1 and localhost, with its key beside it in private.key."""
    folder.mkdir()
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2",
         "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1",
         "-keyout", "private.key", "-out", "public.crt"],
        cwd=folder, check=True, capture_output=True)
    return folder / "public.crt"
