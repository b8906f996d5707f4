"""axl_mpi.h, under Open MPI. Every run also checks that all ranks got the same codes."""

import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from harness.axl import Caller, build_caller, open_uploads
from harness.command import Railyard
from harness.gateway import Gateway
from harness.messages import is_complete, is_upload
from harness.needs import need, need_namespaces
from harness.places import Folder, Place, Prefix
from harness.trees import PART_BYTES, make_tree, noise

RANKS = 3


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    need(shutil.which("ompi_info") is not None, "Open MPI")
    return build_caller(tmp_path_factory.mktemp("axl"), "mpicc", "-DCOLLECTIVE")


@pytest.fixture
def axl(railyard: Railyard, program: Path) -> Caller:
    return Caller(replace(railyard, executable=str(program)))


def make_shards(tmp_path: Path, size: int) -> dict[str, bytes]:
    shards = {f"shard{rank}": noise(size, rank) for rank in range(RANKS)}
    make_tree(tmp_path / "cache", shards)
    return shards


def lose_the_job(axl: Caller, gateway: Gateway, place: Prefix, tmp_path: Path) -> dict[str, bytes]:
    """It dies when every rank has sent all its parts, and none has completed its upload."""
    shards = make_shards(tmp_path, 2 * PART_BYTES + 1)
    gateway.hang(when=is_complete)
    job = axl.via(gateway).on(RANKS).start(
        f"create pthread state add cache/shard@ {place / ''} dispatch await doom die")
    job.wait_until(lambda: len({each.path for each in gateway.requests(is_complete)}) == RANKS)
    (tmp_path / "doom").touch()
    job.process.communicate()
    gateway.reset()
    assert [path.name for path in tmp_path.glob("state*")] == ["state"]
    return shards


def test_ranks_fill_one_folder(axl: Caller, store: Place, tmp_path: Path) -> None:
    shards = make_shards(tmp_path, 100_000)
    axl.on(RANKS).succeeds(f"create pthread state add cache/shard@ {store / 'step/shard@'} "
                           "dispatch poll wait free stop finalize")
    assert store.contents() == {f"step/{name}": data for name, data in shards.items()}
    assert not list(tmp_path.glob("state*"))


def test_each_folder_is_made_once(axl: Caller, tmp_path: Path, out: Path) -> None:
    shards = make_shards(tmp_path, 10)
    ranks = axl.on(RANKS)
    traced = ranks.command.under("strace", "-ff", "-y", "-o", "trace", "-e", "trace=mkdir,mkdirat")
    replace(ranks, command=traced).succeeds(
        "create sync NULL add cache/shard@ out/all/deep/ add cache/shard@ out/all/own@/ dispatch")

    calls = "".join(path.read_text() for path in tmp_path.glob("trace.*"))
    made = Counter(re.findall(rf'mkdir.*{re.escape(str(out))}(.*)", ', calls))
    assert made == Counter(["", "/all", "/all/deep", "/all/own0", "/all/own1", "/all/own2"])
    assert Folder(out / "all/deep").contents() == shards


def test_ranks_that_share_a_destination_fail(axl: Caller, store: Place, tmp_path: Path) -> None:
    make_shards(tmp_path, 10)
    assert "would both land on" in axl.on(RANKS).fails(
        f"create sync NULL add cache/shard@ {store / 'same'} dispatch")
    assert store.paths() == []
    axl.on(RANKS).succeeds(f"create sync NULL add cache/shard0 {store / 'same'} dispatch")


def test_a_destination_is_the_same_by_any_name(axl: Caller, tmp_path: Path, out: Path) -> None:
    make_shards(tmp_path, 10)
    out.mkdir()
    for rank in range(RANKS):
        (tmp_path / f"link{rank}").symlink_to(out)
    axl.on(RANKS).fails("create sync NULL add cache/shard@ link@/same dispatch")
    assert list(out.iterdir()) == []


def test_one_path_on_each_nodes_own_disk_is_no_clash(axl: Caller, tmp_path: Path,
                                                     out: Path) -> None:
    need_namespaces()
    make_shards(tmp_path, 10)
    out.mkdir()
    ranks = axl.on(RANKS)
    apart = ranks.command.under("unshare", "--mount", "sh", "-c",
                                'mount -t tmpfs tmpfs out && exec "$@"', "sh")
    replace(ranks, command=apart).succeeds("create sync NULL add cache/shard@ out/same dispatch")


def test_one_ranks_failure_is_everyones(axl: Caller, tmp_path: Path, out: Path) -> None:
    make_shards(tmp_path, 10)
    make_tree(tmp_path, {"some/0": b"", "some/2": b"", "out/1/shard1/in-the-way": b""})
    codes, messages = axl.on(RANKS).run(
        "create pthread NULL add some/@ out/lost@ add cache/shard@ out/@/ dispatch wait free")
    assert codes == [0, 1, 0, 0, 1, 0]
    assert len(messages) == 2 and "some/1" in messages[0] and f"{out}/1" in messages[1]
    assert not list(out.glob("lost*"))


@pytest.mark.parametrize("ranks, resume", [(RANKS, "resume-alone"), (2, "resume"), (4, "resume")])
def test_a_restarted_job_resumes(axl: Caller, s3: Prefix, gateway: Gateway, tmp_path: Path,
                                 ranks: int, resume: str) -> None:
    shards = lose_the_job(axl, gateway, s3, tmp_path)
    axl.via(gateway).on(ranks).succeeds(f"create state_file state {resume} wait free")
    assert gateway.bytes(is_upload) == 0
    assert s3.contents() == shards and not (tmp_path / "state").exists()


def test_a_smaller_job_cancels(axl: Caller, ceph: Prefix, gateway: Gateway, tmp_path: Path) -> None:
    lose_the_job(axl, gateway, ceph, tmp_path)
    shutil.rmtree(tmp_path / "cache")
    held = open_uploads(ceph)
    axl.on(2).succeeds("create state_file state cancel free")
    assert open_uploads(ceph) == held - RANKS and ceph.paths() == []


def test_all_refuse_a_damaged_state_file(axl: Caller, tmp_path: Path) -> None:
    (tmp_path / "state").write_text("railyard-axl 1 00000000\ntorn")
    assert "is damaged" in axl.on(RANKS).fails("create sync state")


def test_the_command_loads_no_mpi(program: Path) -> None:
    loaded = subprocess.check_output(["ldd", program.parent / "bin/railyard"], text=True)
    assert "librailyard.so" in loaded and "libmpi" not in loaded
