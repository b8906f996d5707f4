"""Targets that go away, come back and are replaced, also under a process that stays connected."""

import shutil
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import pytest

from harness import faults
from harness.command import PATIENCE_S, Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_download
from harness.mounting import Mounter
from harness.places import Place, remount, unmount
from harness.trees import contents, make_tree


def make_pool(railyard: Railyard, targets: int) -> None:
    railyard("pool", "create", "pool", *(f"--target=t{number + 1}" for number in range(targets)))


def files_in(folder: Path) -> list[str]:
    return sorted(path for path, content in contents(folder).items() if content != "folder")


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)


@pytest.fixture
def destroyed(railyard: Railyard, small: Path, tmp_path: Path) -> Path:
    """The only target of a pool, back after pool/box was destroyed without it."""
    make_pool(railyard, 1)
    railyard("cont", "create", "pool/other")
    railyard("save", small, "pool/box", "--name=v")
    railyard("save", small, "pool/box", "--name=striped", "--oclass=SX")
    railyard("cont", "set-attr", "pool/box", "grid", "old")
    make_tree(tmp_path / "t1/box", {"v/notes": b"own"})
    unmount(tmp_path / "t1")
    assert "frees it" in railyard("cont", "destroy", "pool/box").stderr
    assert "no container" in railyard.fails(Exit.NOT_FOUND, "versions", "pool/box")
    remount(tmp_path / "t1")
    return tmp_path / "t1"


@pytest.mark.parametrize("words", ["prune pool/other --keep=1", "verify pool/other --repair",
                                   "cont destroy pool/box", "pool destroy pool -r"])
def test_a_container_destroyed_without_a_target_stays_destroyed(
        railyard: Railyard, destroyed: Path, tmp_path: Path, words: str) -> None:
    info = railyard.json("pool", "query", "pool")
    assert (info["container_count"], info["used_bytes"], info["needs_repair"]) == (1, 0, False)
    assert [each["label"] for each in railyard.json("cont", "list", "pool")] == ["other"]
    railyard(*words.split())
    assert files_in(destroyed / "box") == ["v/notes"]
    assert not (tmp_path / "pool/box").exists()


def test_its_label_can_be_used_again_at_once(railyard: Railyard, destroyed: Path, tmp_path: Path,
                                             out: Path) -> None:
    source = make_tree(tmp_path / "new", {"weights": b"new"})
    assert railyard.json("cont", "create", "pool/box", "--keep=5")["attributes"] == {}
    railyard("save", source, "pool/box", "--name=v")
    assert railyard.version_names("pool/box") == ["v"]
    railyard("prune", "pool/box", "--keep=1")
    assert [path for path in files_in(destroyed / "box") if not path.startswith(".railyard/")
            or "/objects/" in path] == ["v/notes", "v~2/weights"]
    railyard("restore", "pool/box", out)
    assert contents(out) == contents(source)
    railyard("verify", "pool/box")


def test_query_sees_that_a_target_has_missed_a_save(railyard: Railyard, small: Path, sharded: Path,
                                                    tmp_path: Path) -> None:
    make_pool(railyard, 2)
    railyard("cont", "create", "pool/box")
    unmount(tmp_path / "t2")
    railyard("save", sharded, "pool/box", "--name=missed")
    remount(tmp_path / "t2")
    railyard("save", small, "pool/box", "--name=later")
    assert railyard.json("pool", "query", "pool")["to_repair"] == ["box"]
    railyard("verify", "pool/box", "--repair")
    assert not railyard.json("pool", "query", "pool")["needs_repair"]


def test_an_absent_target_holds_up_only_the_freeing_of_its_own_data(
        railyard: Railyard, small: Path, tmp_path: Path) -> None:
    make_pool(railyard, 2)
    unmount(tmp_path / "t2")
    railyard("save", small, "pool/box", "--name=v")
    railyard("prune", "pool/box", "--name=v")
    assert railyard.json("pool", "query", "pool")["used_bytes"] == 0


@pytest.mark.parametrize("oclass", ["S1", "SX"])
def test_a_save_fails_if_its_target_is_unmounted_under_it(
        railyard: Railyard, s3: Place, gateway: Gateway, tmp_path: Path, out: Path,
        oclass: str) -> None:
    make_pool(railyard, 1)
    s3.write("source/state", b"state")
    words = ("save", s3 / "source", "pool/box", f"--oclass={oclass}")
    gateway.inject(faults.meanwhile(lambda: unmount(tmp_path / "t1")), is_download, times=1)
    assert "target 1" in railyard.via(gateway).without_hedging().fails(Exit.UNAVAILABLE, *words)
    assert railyard.version_names("pool/box") == []
    remount(tmp_path / "t1")
    railyard(*words)
    railyard("restore", "pool/box", out)
    assert (out / "state").read_bytes() == b"state"


def test_a_mount_sees_a_target_go_come_back_and_be_replaced(
        railyard: Railyard, mount: Mounter, tmp_path: Path, out: Path) -> None:
    make_pool(railyard, 3)
    railyard("cont", "create", "pool/box", "--oclass=RP_2")
    folder, numbers = mount(tmp_path / "pool/box"), count()

    def objects_on(target: str) -> set[Path]:
        return set((tmp_path / target).rglob("object-*"))

    def write() -> None:
        number = next(numbers)
        (folder / str(number)).write_text(f"file {number}")

    def write_until_used(target: str) -> None:
        before = objects_on(target)
        eventually(lambda: write() or objects_on(target) - before)

    write_until_used("t3")
    unmount(tmp_path / "t3")
    for _ in range(10):
        write()
    remount(tmp_path / "t3")
    write_until_used("t3")
    railyard("verify", "pool/box", "--repair", "--replace-target=3", "--with=spare")
    write_until_used("spare")

    shutil.rmtree(tmp_path / "t1")
    shutil.rmtree(tmp_path / "t3")
    railyard("restore", "pool/box", out)
    assert {path.name: path.read_text() for path in out.iterdir()} == {
        str(number): f"file {number}" for number in range(next(numbers))}


def test_a_mount_reads_from_a_bucket_that_did_not_answer_at_first(
        railyard: Railyard, mount: Mounter, s3: Place, gateway: Gateway, small: Path,
        tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target", f"{s3 / 't'}?endpoints={gateway}")
    railyard("save", small, "pool/box")
    gateway.inject(lambda *both: time.sleep(0.6) or faults.refuse(403, "AccessDenied")(*both))
    folder = mount(tmp_path / "pool/box", "--read-only")

    def is_readable() -> bool:
        try:
            return (folder / "meta/config").read_bytes() == b"{}"
        except OSError:
            return False

    assert not is_readable()
    gateway.reset()
    eventually(is_readable)


def test_a_target_with_the_only_copy_is_replaced_once_it_has_been_copied(
        railyard: Railyard, small: Path, tmp_path: Path, out: Path) -> None:
    make_pool(railyard, 1)
    railyard("save", small, "pool/box", "--name=v")
    words = ("verify", "pool/box", "--repair", "--replace-target=1", "--with=spare")
    assert "only copy of data of 'v'" in railyard.fails(Exit.CONFLICT, *words)
    shutil.copytree(tmp_path / "t1", tmp_path / "spare")
    railyard(*words)
    assert not (tmp_path / "t1/.railyard-target").exists()
    shutil.rmtree(tmp_path / "t1")
    railyard("restore", "pool/box", out)
    assert contents(out) == contents(small)


@pytest.mark.parametrize("oclass", ["S1", "SX", "RP_2", "EC_2P1"])
def test_a_read_that_lacks_its_targets_names_the_file_and_the_container(
        railyard: Railyard, tmp_path: Path, oclass: str) -> None:
    make_pool(railyard, 3)
    source = make_tree(tmp_path / "source", {"deep/state": b"state"})
    railyard("save", source, "pool/box", f"--oclass={oclass}")
    for number in "123":
        unmount(tmp_path / f"t{number}")
    for words in (["restore", "pool/box", "out"], ["cat", "pool/box/deep/state", "--newest"]):
        message = railyard.fails(Exit.UNAVAILABLE, *words)
        assert "deep/state" in message and f"{tmp_path}/pool/box" in message
