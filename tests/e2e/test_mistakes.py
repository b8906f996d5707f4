"""Places that overlap, and copies that are taken for the original. None may cost a byte."""

import shutil
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.trees import contents, make_tree


@pytest.fixture
def pool(railyard: Railyard, tmp_path: Path) -> Path:
    """The pool "pool", with the target "t1" and the version "one" of "pool/box"."""
    make_tree(tmp_path / "one", {"file": b"one"})
    make_tree(tmp_path / "two", {"file": b"two"})
    railyard("pool", "create", "pool", "--target=t1")
    railyard("save", "one", "pool/box", "--name=one")
    return tmp_path / "pool"


def names(railyard: Railyard, container: str) -> list[str]:
    """Of the versions, which must all be whole."""
    return railyard.json("verify", container)["versions"]


def test_a_copy_of_a_pool_leaves_the_targets_alone(railyard: Railyard, pool: Path) -> None:
    shutil.copytree(pool, pool.with_name("copy"))
    railyard("save", "two", "pool/box", "--name=two", "--oclass=SX")
    assert "of which this is a copy" in railyard("pool", "query", "copy").stdout.decode()
    for words in (("prune", "copy/box", "--keep=1"), ("verify", "copy/box", "--repair"),
                  ("save", "one", "copy/box"), ("pool", "destroy", "-r", "copy")):
        railyard(*words, code=None)
        assert sorted(names(railyard, "pool/box")) == ["one", "two"], words


def test_a_pool_may_be_moved(railyard: Railyard, pool: Path) -> None:
    pool.rename(pool.with_name("moved"))
    railyard("save", "two", "moved/box", "--name=two")
    railyard("verify", "moved/box", "--repair")
    shutil.copytree(pool.with_name("moved"), pool.with_name("copy"))
    railyard("prune", "copy/box", "--keep=1", code=None)
    railyard.fails(Exit.CONFLICT, "pool", "create", "pool", "--target=t1")
    assert sorted(names(railyard, "moved/box")) == ["one", "two"]


def test_a_pool_from_a_backup_is_repaired_before_it_is_used(railyard: Railyard, pool: Path) -> None:
    backup = shutil.copytree(pool, pool.with_name("backup"))
    railyard("save", "two", "pool/box", "--name=two", "--oclass=SX")
    shutil.rmtree(pool)
    backup.rename(pool)
    assert railyard.json("pool", "query", "pool")["needs_repair"]
    for words in (("restore", "pool/box", "out"), ("prune", "pool/box", "--keep=10"),
                  ("save", "one", "pool/box", "--name=three"), ("cont", "destroy", "pool/box")):
        assert "--repair" in railyard.fails(Exit.DAMAGED, *words)
    railyard("verify", "pool/box", "--repair")
    assert sorted(names(railyard, "pool/box")) == ["one", "two"]


def test_a_place_is_a_pool_or_a_target(railyard: Railyard, pool: Path) -> None:
    railyard("pool", "create", "empty")
    assert "is target 1" in railyard.fails(Exit.CONFLICT, "pool", "create", "t1")
    for words in (("pool", "create", "other", "--target=empty"),
                  ("verify", "pool/box", "--repair", "--replace-target=1", "--with=empty")):
        assert "is a pool" in railyard.fails(Exit.CONFLICT, *words)


def test_a_target_moves_only_to_a_whole_copy(railyard: Railyard, pool: Path) -> None:
    old, new = pool.with_name("t1"), pool.with_name("t9")
    shutil.copytree(old, new)
    railyard("save", "two", "pool/later", "--name=two")
    move = ("verify", "pool/box", "--repair", "--replace-target=1", "--with=t9")
    assert "first copy all" in railyard.fails(Exit.CONFLICT, *move)
    shutil.copytree(old, new, dirs_exist_ok=True)
    railyard(*move)
    shutil.rmtree(old)
    assert names(railyard, "pool/later") == ["two"]


def test_a_restore_overwrites_no_version(railyard: Railyard, pool: Path, tmp_path: Path) -> None:
    railyard("save", "two", "pool/box", "--name=two")
    assert "container uses" in railyard.fails(Exit.INVALID, "restore", "pool/box", "t1/box/one")
    make_tree(tmp_path / "above", {"t1/box/one/file": b"other"})
    railyard("save", "above", "pool/box", "--name=above")
    assert "container uses" in railyard.fails(Exit.INVALID, "restore", "pool/box", tmp_path)
    railyard("restore", "pool/box", tmp_path, "--name=two")
    assert (tmp_path / "file").read_bytes() == b"two"
    assert len(names(railyard, "pool/box")) == 3


def test_a_file_is_not_replaced_by_a_link_to_itself(railyard: Railyard, tmp_path: Path) -> None:
    data = make_tree(tmp_path / "data", {"file": b"the only copy"})
    before = contents(data)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/file").symlink_to(data / "file")
    railyard("save", "links", "box", "--keep-links", "--allow-empty")
    for words in (("cp", "-r", "links", data), ("restore", "box", data)):
        assert "a link to itself" in railyard.fails(Exit.CONFLICT, *words)
    assert contents(data) == before
    for _ in range(2):
        railyard("restore", "box", "elsewhere")
