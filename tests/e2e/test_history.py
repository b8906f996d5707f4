"""Snapshots, rollbacks, pruning, attributes, and looking into versions."""

import signal
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_download
from harness.places import Place
from harness.scavenging import holds
from harness.trees import NAMES_FOR_ANY_STORE, PART_BYTES, contents, flip_bit, make_tree, noise
from lab.job import Job
from lab.states import States


def save_steps(railyard: Railyard, box: str, *names: str) -> None:
    """Each version has one file, deep/state, which holds the version's name."""
    for name in names:
        source = Path(railyard.environment["HOME"], "step")
        railyard("save", make_tree(source, {"deep/state": name.encode()}), box, "--name", name)


def state_of(railyard: Railyard, box: str, *which: str) -> str:
    return railyard("cat", f"{box}/deep/state", *(which or ["--newest"])).text


def plain_files(place: Place) -> list[str]:
    return [path for path in place.paths() if "/.railyard/" not in path]


def test_snapshots_and_rollbacks_copy_nothing_and_keep_their_data(railyard: Railyard,
                                                                  store: Place) -> None:
    box = store / "box"
    save_steps(railyard, box, "a")
    assert railyard.json("snapshot", box, "--name", "good")["kind"] == "snapshot"
    save_steps(railyard, box, "b", "c")
    rollback = railyard.json("rollback", box, "--name", "b")["name"]
    assert railyard.version_names(box) == ["a", "good", "b", "c", rollback]
    assert plain_files(store) == [f"box/{name}/deep/state" for name in "abc"]
    assert state_of(railyard, box) == "b"

    before = store.paths()
    foreseen = railyard.json("prune", box, "--keep", "1", "--dry-run")
    assert store.paths() == before
    assert railyard.json("prune", box, "--keep", "1") == foreseen
    assert [version["name"] for version in foreseen["versions"]] == ["a", "b", "c"]
    assert foreseen["freed_bytes"] == 1
    assert railyard.version_names(box) == ["good", rollback]
    assert (state_of(railyard, box, "--name", "good"), state_of(railyard, box)) == ("a", "b")

    for _ in range(2):
        railyard("prune", box, "--name", "good")
    assert plain_files(store) == ["box/b/deep/state"]
    railyard("verify", box)


def test_a_job_that_writes_a_snapshots_name_loses_neither(railyard: Railyard, job: Job,
                                                          states: States) -> None:
    box = str(job.prefix)
    save_steps(railyard, box, "a")
    railyard("snapshot", box, "--name", "one")
    job.succeed(states.write("one"))
    assert railyard.version_names(box) == ["a", "snapshot-2", "one"]
    assert state_of(railyard, box, "--name", "snapshot-2") == "a"
    assert holds(railyard, box, states, "one")


def test_prune_and_destroy_leave_the_users_files(railyard: Railyard, store: Place) -> None:
    box = store / "box"
    save_steps(railyard, box, "a", "b")
    own = {"box/a/deep/notes": b"1", "box/b/notes": b"2", "box/readme": b"3"}
    store.fill(own)
    railyard("prune", box, "--keep", "1")
    assert plain_files(store) == sorted([*own, "box/b/deep/state"])

    before = store.paths()
    assert "would remove the checkpoint b" in railyard("cont", "destroy", box, "--dry-run").text
    assert store.paths() == before
    railyard("cont", "destroy", box)
    assert store.contents() == own
    assert "no container" in railyard.fails(Exit.NOT_FOUND, "cont", "destroy", box)
    save_steps(railyard, box, "a")
    assert state_of(railyard, box) == "a"


def test_keep_spares_the_last_whole_checkpoint(railyard: Railyard, store: Place,
                                               small: Path) -> None:
    box = store / "box"
    railyard("cont", "create", box, "--keep=2")
    for name in ("whole", "purged"):
        railyard("save", small, box, "--name", name)
    store.delete("box/purged/weights")
    message = railyard.fails(Exit.DAMAGED, "prune", box, "--keep=1")
    assert "'whole'" in message and "purged/weights" in message
    assert "'whole'" in railyard("rollback", box, "--name=purged").stderr
    assert railyard.version_names(box)[0] == "whole"

    railyard("save", small, box, "--name=newer")
    railyard("prune", box, "--keep=1")
    assert railyard.version_names(box) == ["newer"]


def test_nothing_of_a_folder_outlasts_its_versions(railyard: Railyard, s3: Place,
                                                   tmp_path: Path) -> None:
    s3.fill({"source/a/b/c": b"from S3, where there are no folders"})
    railyard("save", s3 / "source", "box", "--name", "v")
    assert [entry["path"] for entry in railyard.json("ls", "box/a", "--name", "v")] == ["b"]
    railyard("prune", "box", "--name", "v")
    assert not (tmp_path / "box/v").exists()
    railyard("cont", "destroy", "box")
    assert not (tmp_path / "box").exists()


def test_a_containers_own_keep_prunes_after_each_commit(railyard: Railyard, store: Place) -> None:
    box = store / "box"
    railyard("cont", "create", box, "--keep", "2")
    save_steps(railyard, box, "a")
    railyard("snapshot", box, "--name", "first")
    save_steps(railyard, box, "b", "c", "d")
    assert railyard.version_names(box) == ["first", "c", "d"]
    rollback = railyard.json("rollback", box, "--name", "first")["name"]
    assert railyard.version_names(box) == ["first", "d", rollback]
    assert plain_files(store) == ["box/a/deep/state", "box/d/deep/state"]
    info = railyard.json("cont", "query", box)
    fields = ("keep", "version_count", "snapshot_count", "bytes", "newest", "pool")
    assert [info[key] for key in fields] == [
        2, 3, 1, 2, rollback, None]


def test_prune_removes_a_dead_transfer_and_names_one_that_may_go_on(
        railyard: Railyard, s3: Place, gateway: Gateway, medium: Path) -> None:
    box = s3 / "box"
    gateway.stall_after(2)
    job = railyard.via(gateway).start("save", medium, box, "--name", "dead")
    job.wait_until(lambda: gateway.pieces() >= 2)
    job.process.kill()
    job.finish(-signal.SIGKILL)
    (transfer,) = railyard.json("transfers", box)
    assert f"--cancel {transfer['id']}" in railyard("prune", box, "--keep", "1").text

    save_steps(railyard, box, "later")
    gateway.reset()
    report = railyard.via(gateway).json("prune", box, "--keep", "1")
    assert [each["id"] for each in report["cancelled"]] == [transfer["id"]]
    assert gateway.served(lambda request: request.method == "DELETE"
                          and "uploadId" in request.query)
    assert plain_files(s3) == ["box/later/deep/state"]
    assert s3.paths("box/.railyard/work/") == []


@pytest.mark.parametrize("words", [
    ["restore", "{box}", "out", "--name", "a"],
    ["restore", "{box}", "out", "--name", "a", "--collective", "--rank=0", "--size=1"],
    ["verify", "{box}", "--name", "a"],
    ["cat", "{box}", "deep/state", "--name", "a"],
], ids=["restore", "collective", "verify", "cat"])
def test_a_version_that_goes_while_it_is_read_fails_cleanly(
        railyard: Railyard, s3: Place, gateway: Gateway, words: list[str]) -> None:
    box = s3 / "box"
    save_steps(railyard, box, "a", "b")
    gateway.inject(faults.meanwhile(lambda: railyard("prune", box, "--keep", "1")), is_download)
    command = railyard.via(gateway).without_hedging()
    message = command.fails(Exit.NOT_FOUND, *(w.format(box=box) for w in words))
    assert "was removed while it was read" in message


def test_verifying_all_versions_passes_over_one_that_goes(railyard: Railyard, s3: Place,
                                                          gateway: Gateway) -> None:
    box = s3 / "box"
    save_steps(railyard, box, "a", "b")
    gateway.inject(faults.meanwhile(lambda: railyard("prune", box, "--keep", "1")), is_download)
    assert railyard.via(gateway).without_hedging().json("verify", box)["versions"] == ["b"]


def test_ls_and_cat_look_into_any_version(railyard: Railyard, store: Place, tmp_path: Path) -> None:
    files = {"a/b/c": b"deep", "a.b": b"between", "a0": b"after", "empty": b"",
             "large": noise(2 * PART_BYTES + 5), **{f"n/{n}": b"n" for n in NAMES_FOR_ANY_STORE}}
    source, box = make_tree(tmp_path / "source", files), store / "box"
    (source / "a/link").symlink_to("../a0")
    (source / "outside").symlink_to("../source/a0")
    railyard("save", source, box, "--name", "old")
    save_steps(railyard, box, "new")

    def paths(*words: object) -> list[str]:
        return [entry["path"] for entry in railyard.json("ls", *map(str, words))]

    assert paths(box, "--name", "old") == paths(source)
    assert paths(box, "-r", "--name", "old") == paths(source, "-r")
    assert sorted(paths(box, "-r", "--name", "old")) == sorted(contents(source))
    assert paths(f"{box}/a", "--name=old") == paths(box, "./a/", "--name=old") == ["b", "link"]
    assert railyard("ls", f"{box}/a/b/c", "--name=old").text == railyard("ls", "source/a/b/c").text
    assert paths(box, "-r", "--newest") == ["deep", "deep/state"]

    assert railyard("cat", box, "--name", "old", "--", *files).stdout == b"".join(files.values())
    assert railyard("cat", f"{box}/a/link", f"{box}/a.b", "--name", "old").text == "afterbetween"
    assert "leads to no file" in railyard.fails(Exit.INVALID, "cat", box, "outside", "--name=old")
    assert "folder" in railyard.fails(Exit.INVALID, "cat", f"{box}/a", "--name", "old")
    assert "'a0' in version 'new'" in railyard.fails(Exit.NOT_FOUND, "ls", f"{box}/a0", "--newest")

    store.write("box/old/a0", flip_bit(b"after"))
    assert "checksum" in railyard.fails(Exit.DAMAGED, "cat", f"{box}/a0", "--name", "old")


def test_attributes(railyard: Railyard) -> None:
    railyard("cont", "create", "box")
    attributes = {"grid": "0.25°", "keep": "two\nlines, \"quoted\""}
    for name, value in attributes.items():
        railyard("cont", "set-attr", "box", name, value)
    save_steps(railyard, "box", "a")
    assert railyard.json("cont", "list-attrs", "box") == attributes
    assert railyard("cont", "get-attr", "box", "keep").text == attributes["keep"] + "\n"

    assert "64.0 KiB" in railyard.fails(Exit.INVALID, "cont", "set-attr", "box", "a", "x" * 65536)
    assert "255" in railyard.fails(Exit.INVALID, "cont", "set-attr", "box", "n" * 256, "x")
    assert "UTF-8" in railyard.fails(Exit.INVALID, "cont", "set-attr", "box", "a", "\udce9")
    assert "would remove" in railyard("cont", "del-attr", "box", "keep", "--dry-run").text
    railyard("cont", "del-attr", "box", "keep")
    for verb in ("get-attr", "del-attr"):
        assert "'keep'" in railyard.fails(Exit.NOT_FOUND, "cont", verb, "box", "keep")
    assert railyard.json("cont", "query", "box")["attributes"] == {"grid": "0.25°"}


def test_mistakes_change_nothing(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "box", "a", "b")
    railyard("snapshot", "box", "--name", "kept")
    before = contents(tmp_path / "box")
    for code, culprit, words in [
        (Exit.INVALID, "--keep", "prune box"),
        (Exit.INVALID, "--keep", "prune box --keep 1 --name a"),
        (Exit.INVALID, "'-1'", "prune box --keep=-1"),
        (Exit.INVALID, "'1x'", "prune box --keep 1x"),
        (Exit.NOT_FOUND, "'c'", "prune box --name c"),
        (Exit.NOT_FOUND, "'c'", "rollback box --name c"),
        (Exit.INVALID, "--name", "snapshot box"),
        (Exit.CONFLICT, "'a'", "snapshot box --name a"),
        (Exit.CONFLICT, "prune --name", "save step box --name kept --replace"),
        (Exit.CONFLICT, "already", "cont create box --keep 1"),
        (Exit.INVALID, "--keep", "cont create other --keep 0"),
        (Exit.INVALID, "--keep", "prune box --keep 0"),
        (Exit.NOT_FOUND, "no container", "cont destroy step"),
        (Exit.NOT_FOUND, "no container", "ls step/deep --newest"),
        (Exit.INVALID, "--newest", "ls box --newest --name a"),
        (Exit.INVALID, "--name", "ls box deep"),
    ]:
        assert culprit in railyard.fails(code, *words.split()), words
    assert contents(tmp_path / "box") == before
