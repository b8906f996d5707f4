"""Places that overlap, and copies that are taken for the original. None may cost a byte."""

import shutil
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.mounting import need_fuse
from harness.trees import contents, flip_bit, make_tree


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


@pytest.mark.parametrize("links", [{"file": "../../data/file"},
                                   {"file": "other", "other": "{data}/file"},
                                   {"file": "nothing", "first": "{data}/file"}])
def test_nor_by_a_link_that_leads_to_it_only_from_the_source(railyard: Railyard, tmp_path: Path,
                                                             links: dict[str, str]) -> None:
    data = make_tree(tmp_path / "data", {"file": b"the only copy"})
    work = make_tree(tmp_path / "home/work", {})
    for name, target in links.items():
        (work / name).symlink_to(target.format(data=data))
    assert "a link to itself" in railyard(*"cp -r home/work data".split(),
                                          code=Exit.CONFLICT).message
    assert (data / "file").read_bytes() == b"the only copy"


def test_a_save_with_swapped_operands_is_refused(railyard: Railyard, small: Path) -> None:
    before = contents(small)
    railyard("save", small, "box")
    assert "swap them" in railyard.fails(Exit.INVALID, "save", "box", small)
    assert contents(small) == before


def test_a_folder_is_not_taken_for_a_version_that_it_is_not(railyard: Railyard, small: Path,
                                                            medium: Path) -> None:
    railyard("save", small, "box", "--name=latest")
    railyard("cp", "-r", "box/latest", "copy")
    railyard("snapshot", "box", "--name=kept")
    railyard("save", medium, "box", "--name=latest", "--replace")
    railyard("save", medium, "box", "--name=packed", "--pack")
    railyard("save", medium, "box", "--name=packed", "--pack", "--replace")
    make_tree(small.parent / "box/packed~2/below", {})
    for words in (("cp", "-r", "box/latest", "out"), ("cp", "box/latest/meta/config", "out"),
                  ("save", "box/packed~2/below", "other")):
        assert "railyard restore" in railyard.fails(Exit.INVALID, *words)


def test_an_empty_variable_clears_no_bucket(railyard: Railyard, small: Path) -> None:
    for words in (("rm", "-r"), ("cp", "-r", "--delete", small)):
        assert "the whole bucket" in railyard.fails(Exit.INVALID, *words, "s3://absent/")


def test_nothing_is_removed_through_a_mount(railyard: Railyard, small: Path, tiny_disk: Path,
                                            tmp_path: Path) -> None:
    make_tree(tiny_disk, {"file": b"1"})
    for folder in (tmp_path, tiny_disk):
        assert "mount point" in railyard.fails(Exit.INVALID, "rm", "-r", folder)
    assert (tiny_disk / "file").exists()
    need_fuse(railyard)
    railyard("save", small, "box", "--name=one")
    assert "the version 'one'" in railyard.fails(Exit.INVALID, "mount", "box", "box/one")


def test_keep_does_not_count_a_version_that_is_known_to_be_damaged(
        railyard: Railyard, small: Path, medium: Path, tmp_path: Path) -> None:
    railyard("save", small, "box", "--name=bad")
    railyard("save", medium, "box", "--name=good")
    stored = tmp_path / "box/bad/weights"
    stored.chmod(0o600)
    stored.write_bytes(flip_bit(stored.read_bytes()))
    railyard("verify", "box", code=Exit.DAMAGED)
    railyard("rollback", "box", "--name=bad")
    assert "will not remove 'good'" in railyard.fails(Exit.DAMAGED, "prune", "box", "--keep=1")


def test_a_repair_does_not_take_a_bare_mount_point_for_a_lost_target(railyard: Railyard,
                                                                     pool: Path) -> None:
    target = pool.parent / "t1"
    real = target.rename(pool.parent / "unmounted")
    make_tree(target, {"NOT_MOUNTED": b""})
    assert "--replace-target 1" in railyard("verify", "pool/box", "--repair", code=None).stderr
    railyard("save", "two", "pool/box", code=Exit.UNAVAILABLE)
    shutil.rmtree(target)
    real.rename(target)
    railyard("verify", "pool/box", "--repair")
    assert names(railyard, "pool/box") == ["one"]
