"""Plain copies and removals leave alone what only a container's log may change."""

from collections.abc import Callable
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_listing
from harness.places import Folder, Place
from harness.trees import contents, make_tree


@pytest.fixture
def other(tmp_path: Path) -> Path:
    return make_tree(tmp_path / "other", {"weights": b"other"})


@pytest.fixture
def box(railyard: Railyard, store: Place, small: Path) -> str:
    railyard("save", small, store / "top/box", "--name", "v")
    return store / "top/box"


def test_nothing_changes_a_containers_own_parts(railyard: Railyard, store: Place, box: str,
                                                other: Path, tmp_path: Path) -> None:
    above = make_tree(tmp_path / "above", {"a": b"", "box/v/weights": b"other"})
    hint = make_tree(tmp_path / "hint", {".railyard/head": b"9\n"})
    before = store.contents()
    for words in (["cp", "-r", other, f"{box}/v"], ["cp", other / "weights", f"{box}/v/meta/new"],
                  ["cp", "-r", "--collective", other, f"{box}/v"],
                  ["cp", "-r", above, store / "top"], ["cp", "-r", above / "box", box],
                  ["cp", "-r", "--collective", above, store / "top"],
                  ["rm", f"{box}/v/weights"], ["rm", "-r", f"{box}/v"],
                  ["save", other, f"{box}/v/inner"], ["cont", "create", f"{box}/v"],
                  ["pool", "create", f"{box}/v/pool"],
                  ["pool", "create", "pool", "--target", f"{box}/v/target"]):
        assert "the version 'v'" in railyard.fails(Exit.INVALID, *words)
    for words in (["cp", other / "weights", f"{box}/.railyard/head"], ["cp", "-r", hint, box],
                  ["rm", f"{box}/.railyard/head"], ["rm", "-r", f"{box}/.railyard"],
                  ["save", other, f"{box}/.railyard/inner"]):
        assert "records of a container" in railyard.fails(Exit.INVALID, *words)
    for folder in (box, store / "top"):
        assert f"cont destroy {box}" in railyard.fails(Exit.INVALID, "rm", "-r", folder)
    # A crew that fails leaves its verdict where it met.
    assert {path: store.read(path) for path in store.paths()
            if not path.startswith("top/.railyard-crew-")} == before


@pytest.mark.parametrize("crew", [[], ["--collective"]], ids=["alone", "collective"])
def test_no_restore_changes_a_version(railyard: Railyard, store: Place, box: str, tmp_path: Path,
                                      crew: list[str]) -> None:
    railyard("save", make_tree(tmp_path / "above", {"a": b"", "box/v/weights": b"x"}), "source")
    before = store.contents()
    for source, folder in ((box, f"{box}/v"), (box, box), ("source", f"{box}/v"),
                           ("source", f"{box}/.railyard"), ("source", store / "top")):
        railyard.fails(Exit.INVALID, "restore", source, folder, *crew)
    assert {path: store.read(path) for path in store.paths()
            if "/.railyard-crew-" not in path} == before
    railyard("restore", box, f"{box}/restart", *crew)


def test_a_restore_deletes_nothing_of_a_container(railyard: Railyard, small: Path,
                                                  other: Path) -> None:
    railyard("save", other, "outer", "--name", "without")
    railyard("cp", "-r", small, other / "v")
    railyard("save", other, "outer", "--name", "with")
    railyard("save", small, "box", "--name", "v")
    railyard.fails(Exit.INVALID, "restore", "outer", "box", "--name", "without", "--delete")
    railyard("verify", "box")


def test_a_link_is_no_way_in(railyard: Railyard, small: Path, other: Path, tmp_path: Path) -> None:
    railyard("save", small, "box", "--name", "v")
    (tmp_path / "link").symlink_to("box/v")
    railyard.fails(Exit.INVALID, "cp", "-r", other, "link")
    railyard.fails(Exit.INVALID, "rm", "link/weights")
    railyard("rm", "link")
    railyard("verify", "box")


def test_a_snapshot_keeps_the_folder_of_a_pruned_version(railyard: Railyard, small: Path) -> None:
    railyard("save", small, "box", "--name", "v")
    railyard("snapshot", "box", "--name", "best")
    railyard("prune", "box", "--name", "v")
    railyard.fails(Exit.INVALID, "rm", "-r", "box/v")
    railyard("verify", "box")


def test_the_users_own_files_stay_theirs(railyard: Railyard, store: Place, box: str,
                                         other: Path) -> None:
    before = store.paths()
    railyard("cp", "-r", other, box)
    railyard("cp", "-r", other, f"{box}/notes")
    assert store.read("top/box/weights") == store.read("top/box/notes/weights") == b"other"
    railyard("rm", "-r", f"{box}/weights", f"{box}/notes")
    assert store.paths() == before


def test_a_container_is_copied_only_over_its_own_past(railyard: Railyard, store: Place, box: str,
                                                      other: Path) -> None:
    copy = store / "copy"
    railyard("cp", "-r", box, copy)
    for lost in ("copy/.railyard/log/000000000003", "copy/.railyard/log"):
        for path in store.paths(lost):
            store.delete(path)
        railyard("cp", "-r", box, copy)
    railyard("save", other, box, "--name", "w")
    railyard("cp", "-r", box, copy)
    railyard("verify", copy)
    assert railyard.version_names(copy) == ["v", "w"]

    railyard("save", other, copy, "--name", "own")
    railyard("save", other, store / "stranger", "--name", "v")
    for source in (box, store / "stranger"):
        railyard.fails(Exit.INVALID, "cp", "-r", source, copy)
    railyard("verify", copy)


def test_a_container_with_no_readable_log_goes_whole_or_not_at_all(railyard: Railyard, store: Place,
                                                                   box: str) -> None:
    newest = store.paths("top/box/.railyard/log/")[-1]
    store.delete(newest)
    store.write(newest, b"garbage")
    assert "cannot be read" in railyard.fails(Exit.INVALID, "rm", "-r", f"{box}/v")
    railyard("rm", "-r", box)
    assert store.paths() == []


def test_a_pool_and_its_targets_are_guarded(railyard: Railyard, store: Place, small: Path,
                                            other: Path, tmp_path: Path,
                                            new_place: Callable[[str], Place]) -> None:
    home = new_place("posix")
    railyard("pool", "create", home / "pool", "--target", store / "t")
    railyard("save", small, home / "pool/box", "--name", "v")
    before = store.contents(), home.contents()
    for doomed in (store / "t/box/v", store / "t/box/.railyard", store / "t/box", store / "t",
                   store / "t/.railyard-target", home / "pool/.railyard-pool", home / "pool"):
        railyard.fails(Exit.INVALID, "rm", "-r", doomed)
    for place in (store / "t/box/v/weights", store / "t/.railyard-target",
                  home / "pool/.railyard-pool/file"):
        railyard.fails(Exit.INVALID, "cp", other / "weights", place)
    assert (store.contents(), home.contents()) == before

    for _ in range(2):
        railyard("cp", "-r", store / "t", "spare")
    railyard("rm", "-r", "spare")
    assert not (tmp_path / "spare").exists()


def test_a_target_moves_only_to_a_true_copy(railyard: Railyard, small: Path, tmp_path: Path,
                                            out: Path) -> None:
    railyard("pool", "create", "pool", "--target", "old")
    railyard("save", small, "pool/box", "--name", "v")
    railyard("cp", "-r", "old", "new")
    new = Folder(tmp_path / "new")
    new.delete("box/v/meta/config")
    new.write("box/v/meta/config", b"[]")
    move = ["verify", "pool/box", "--repair", "--replace-target", "1", "--with", "new"]
    assert "only copy" in railyard.fails(Exit.CONFLICT, *move)
    railyard("cp", "-r", "old", "new")
    railyard(*move)
    railyard("rm", "-r", "old")
    railyard("restore", "pool/box", out)
    assert contents(out) == contents(small)


def test_the_guard_needs_no_right_to_list(railyard: Railyard, s3: Place, gateway: Gateway,
                                          other: Path) -> None:
    railyard("save", other, s3 / "box", "--name", "v")
    s3.write("a/b/file", b"")
    gateway.inject(faults.refuse(403, "AccessDenied"), when=is_listing)
    railyard.via(gateway).fails(Exit.INVALID, "rm", s3 / "box/v/weights")
    railyard.via(gateway)("rm", s3 / "a/b/file")
    assert s3.paths("a/") == []
