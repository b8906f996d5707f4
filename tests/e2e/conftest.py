"""Fixtures of the end-to-end tests.

RAILYARD_TEST_COMMAND is the command to try. RAILYARD_TEST_S3 lists running servers, as
"ceph=URL,minio=URL"; without it the tests start their own.
"""

import os
import shutil
import subprocess
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("harness")

from harness.command import Railyard  # noqa: E402
from harness.gateway import Gateway  # noqa: E402
from harness.mounting import Mounter, need_fuse  # noqa: E402
from harness.needs import need, need_namespaces  # noqa: E402
from harness.places import Folder, Place, Prefix  # noqa: E402
from harness.python import Python  # noqa: E402
from harness.torch_jobs import Ranks, with_torch  # noqa: E402
from harness.trees import PART_BYTES, make_tree, noise  # noqa: E402
from lab import testbed  # noqa: E402
from lab.job import Job  # noqa: E402
from lab.states import States  # noqa: E402

RUNNING = {name: url for name, _, url in (
    entry.partition("=") for entry in os.environ.get("RAILYARD_TEST_S3", "").split(",") if entry)}
SERVERS = list(RUNNING) or ["ceph", "minio"]
INHERITED = ("PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")


@pytest.fixture(scope="session")
def server_named() -> Iterator[Callable[[str], testbed.Server]]:
    with ExitStack() as started:
        @cache
        def find(name: str) -> testbed.Server:
            if name in RUNNING:
                return testbed.Server(name, RUNNING[name])
            program = "radosgw" if name == "ceph" else name
            need(shutil.which(program) is not None, program)
            return started.enter_context(
                testbed.ceph_gateway() if name == "ceph" else testbed.minio_server())
        yield find


@pytest.fixture
def new_place(server_named: Callable[[str], testbed.Server],
              tmp_path: Path) -> Callable[[str], Place]:
    """Takes "posix" or a server's name."""
    def make(kind: str) -> Place:
        name = uuid.uuid4().hex
        if kind == "posix":
            return Folder(make_tree(tmp_path / name, {}))
        return Prefix(server_named(kind), name)
    return make


@pytest.fixture(params=["posix", *SERVERS])
def store(request: pytest.FixtureRequest, new_place: Callable[[str], Place]) -> Place:
    """A place in each kind of store in turn."""
    return new_place(request.param)


@pytest.fixture(params=SERVERS)
def each_s3(request: pytest.FixtureRequest, new_place: Callable[[str], Place]) -> Place:
    """A place on each server in turn, for what servers do in different ways."""
    return new_place(request.param)


@pytest.fixture
def s3(new_place: Callable[[str], Place]) -> Place:
    """A place on one server, for what does not depend on the server."""
    return new_place("minio" if "minio" in RUNNING else SERVERS[0])


@pytest.fixture
def ceph(new_place: Callable[[str], Place]) -> Place:
    """Unlike MinIO, it takes any key."""
    return new_place("ceph")


@pytest.fixture
def dead_port() -> Iterator[int]:
    with testbed.reserved_port() as port:
        yield port


@pytest.fixture
def server_url(request: pytest.FixtureRequest, dead_port: int) -> str:
    """That of the place which the test asked for. Without one, a port where nothing listens."""
    for name in ("store", "each_s3", "s3", "ceph"):
        place = request.getfixturevalue(name) if name in request.fixturenames else None
        if isinstance(place, Prefix):
            return place.server.url
    return f"http://127.0.0.1:{dead_port}"


@pytest.fixture
def railyard(server_url: str, tmp_path: Path) -> Iterator[Railyard]:
    """Runs in tmp_path, which is also its home."""
    executable = shutil.which(os.environ.get("RAILYARD_TEST_COMMAND", ""))
    assert executable, "set RAILYARD_TEST_COMMAND to the path of the railyard command"
    command = Railyard(os.path.abspath(executable), {
        **{name: os.environ[name] for name in INHERITED if name in os.environ},
        **testbed.CREDENTIALS, "S3_ENDPOINT_URIS": server_url, "HOME": str(tmp_path)})
    yield command
    command.kill_leftovers()


@pytest.fixture
def unprivileged(railyard: Railyard) -> Railyard:
    """Subject to modes, even as root."""
    if os.geteuid() != 0:
        return railyard
    rights = "-dac_override,-dac_read_search"
    return railyard.under("setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}")


@pytest.fixture
def mount(railyard: Railyard, tmp_path: Path) -> Iterator[Mounter]:
    """mount(container, *flags) returns a new folder that shows the container."""
    need_fuse(railyard)
    mounter = Mounter(railyard, tmp_path)
    yield mounter
    mounter.clear_away()


@pytest.fixture
def python(railyard: Railyard) -> Python:
    return Python.beside(railyard)


@pytest.fixture
def torch(python: Python) -> Python:
    return with_torch(python)


@pytest.fixture
def ranks(torch: Python) -> Ranks:
    return Ranks(torch)


@pytest.fixture
def job(railyard: Railyard, tmp_path: Path) -> Job:
    """Four ranks of an SCR application, on the nodes a to d, with SCR's defaults."""
    driver = Path(railyard.executable).with_name("scr_driver")
    need(shutil.which("ompi_info") is not None and driver.exists(), "Open MPI")
    return Job(driver, tmp_path, railyard.environment)


@pytest.fixture
def cached_job(job: Job) -> Job:
    """The same, using the cache and flushing no checkpoint."""
    return job.with_env(SCR_CACHE_BYPASS="0", SCR_FLUSH="0")


@pytest.fixture
def states(tmp_path: Path) -> States:
    """Uneven: one rank's file is empty, and one has several blocks."""
    return States(tmp_path, (300_001, 0, 2_500_000, 17))


@pytest.fixture
def new_gateway(server_url: str) -> Iterator[Callable[..., Gateway]]:
    with ExitStack() as gateways:
        def make(port: int = 0, **options: Any) -> Gateway:
            # Once a test has closed the gateway, no other test's may appear on its port.
            port = port or gateways.enter_context(testbed.reserved_port())
            return gateways.enter_context(closing(Gateway(server_url, port=port, **options)))
        yield make


@pytest.fixture
def gateway(new_gateway: Callable[..., Gateway]) -> Gateway:
    return new_gateway()


@pytest.fixture
def gateways(new_gateway: Callable[..., Gateway]) -> list[Gateway]:
    return [new_gateway() for _ in range(4)]


@pytest.fixture
def small(tmp_path: Path) -> Path:
    return make_tree(tmp_path / "small", {"weights": noise(300_000), "meta/config": b"{}"})


@pytest.fixture
def sharded(tmp_path: Path) -> Path:
    """Its index is too large to lie in a record."""
    files = {f"meta/{number}": b"{}" for number in range(40)}
    return make_tree(tmp_path / "sharded", {"weights": noise(300_000), **files})


@pytest.fixture
def medium(tmp_path: Path) -> Path:
    """Its weights go in three parts."""
    files = {"weights": noise(2 * PART_BYTES + 300_000), "meta/config": b"{}"}
    return make_tree(tmp_path / "medium", files)


@pytest.fixture(scope="session")
def large(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """One file of eight parts. Shared, so not to be changed."""
    return make_tree(tmp_path_factory.mktemp("large"), {"weights": noise(8 * PART_BYTES)})


@pytest.fixture(scope="session")
def larger(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Likewise, of 13 parts: two workers that are held up claim 12, and leave one for a third."""
    return make_tree(tmp_path_factory.mktemp("larger"), {"weights": noise(13 * PART_BYTES)})


@pytest.fixture
def out(tmp_path: Path) -> Path:
    """A destination that does not exist yet."""
    return tmp_path / "out"


@pytest.fixture
def tiny_disk(tmp_path: Path) -> Iterator[Path]:
    need_namespaces()
    disk = make_tree(tmp_path / "disk", {})
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture(autouse=True)
def _free_the_disk(tmp_path: Path) -> Iterator[None]:
    yield
    subprocess.run(["find", tmp_path, "-type", "f", "-size", "+1M", "-delete"], capture_output=True)
