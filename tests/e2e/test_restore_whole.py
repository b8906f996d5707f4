"""A restore gives one version, or leaves the folder as it was."""

import hashlib
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import faults
from harness.checksums import with_own_crc
from harness.command import EXPIRING_TIMEOUT, Exit, Railyard
from harness.crew import Crew, on_reading, traced
from harness.gateway import Gateway
from harness.messages import is_download
from harness.places import Folder, Place
from harness.python import Python
from harness.trees import MIB, contents, flip_bit, make_tree, noise, snapshot

MARKER = "RAILYARD-RESTORE-INCOMPLETE"


def save_step(railyard: Railyard, container: str, step: int, shards: int, size: int = 500) -> Path:
    """All shards of all steps have the same size, time and CRC32C."""
    folder = make_tree(Path(railyard.environment["HOME"], f"step{step}"), {
        name: with_own_crc(noise(size, (step, name)))
        for number in range(shards) for name in (f"shard{number}", f"rank{number}/state")})
    for path in folder.rglob("*"):
        os.utime(path, (1_600_000_000, 1_600_000_000))
    railyard("save", folder, container, f"--name={step}")
    return folder


def markers(folder: Path) -> list[Path]:
    return list(folder.glob(f"{MARKER}*"))


def visible(folder: Path) -> dict[str, str]:
    return {path: content for path, content in contents(folder).items()
            if ".railyard-" not in path and MARKER not in path}


@pytest.mark.parametrize("flags", [[], ["--in-place"], ["--collective", "--rank=0", "--size=1"]])
def test_equal_checksums_spare_no_file(railyard: Railyard, store: Place, out: Path,
                                       flags: list[str]) -> None:
    save_step(railyard, store / "box", 100, 2)
    railyard("restore", store / "box", out, *flags)
    newer = save_step(railyard, store / "box", 200, 2)
    railyard("restore", store / "box", out, *flags)
    assert snapshot(out) == snapshot(newer)


@pytest.mark.parametrize("shards", [2, 80])
def test_damage_leaves_the_folder_as_it_was(railyard: Railyard, store: Place, out: Path,
                                            shards: int) -> None:
    older = save_step(railyard, store / "box", 100, shards)
    railyard("restore", store / "box", out)
    save_step(railyard, store / "box", 200, shards + 1)
    last = max(store.paths("box/200/"))
    store.delete(last)
    assert last in railyard.fails(Exit.DAMAGED, "restore", store / "box", out)
    assert contents(out) == contents(older)


def test_a_crews_failure_leaves_the_folder_as_it_was(railyard: Railyard, tmp_path: Path,
                                                     out: Path) -> None:
    older = save_step(railyard, "box", 100, 80)
    railyard("restore", "box", out)
    newer = save_step(railyard, "box", 200, 81)
    (tmp_path / "box/200/shard9").rename(tmp_path / "aside")
    Crew(railyard, "restore", "box", out).fails(Exit.DAMAGED)
    assert visible(out) == contents(older) and markers(out) == []
    (tmp_path / "aside").rename(tmp_path / "box/200/shard9")
    Crew(railyard, "restore", "box", out).succeeds()
    assert contents(out) == contents(newer)


def test_no_node_replaces_its_files_while_another_fails(railyard: Railyard, tmp_path: Path) -> None:
    def launch(*words: str) -> Crew:
        crew = Crew(railyard, size=2, ranks=[])
        for rank in range(2):
            crew.start(rank, railyard, *(word.format(rank) for word in words), "--node-local")
        return crew

    for step in ("old", "new"):
        for rank in range(2):
            make_tree(tmp_path / f"node{rank}", {f"state{rank}": step.encode()})
        launch("save", "node{}", "box", f"--name={step}").succeeds()
    launch("restore", "box", "node{}", "--name=old").succeeds()
    (tmp_path / "box/new/state1").unlink()
    launch("restore", "box", "node{}").fails(Exit.DAMAGED)
    assert (tmp_path / "node0/state0").read_bytes() == b"old"


def test_an_outage_changes_nothing_and_the_rerun_resumes(
        railyard: Railyard, s3: Place, gateway: Gateway, out: Path) -> None:
    older = save_step(railyard, s3 / "box", 100, 1)
    railyard("restore", s3 / "box", out)
    newer = save_step(railyard, s3 / "box", 200, 150)
    gateway.inject(faults.slow_down, is_download, after=250)
    railyard.via(gateway)("restore", s3 / "box", out, "--retry-count=0", "--memory=32M",
                          EXPIRING_TIMEOUT, code=Exit.UNAVAILABLE)
    assert visible(out) == contents(older) and markers(out) == []
    assert railyard.json("restore", s3 / "box", out)["skipped_bytes"] > 0
    assert snapshot(out) == snapshot(newer)


@pytest.mark.parametrize("then", ["200", "100"])
def test_a_kill_among_the_renames_leaves_a_marker(railyard: Railyard, tmp_path: Path, out: Path,
                                                  then: str) -> None:
    save_step(railyard, "box", 100, 3)
    railyard("restore", "box", out)
    save_step(railyard, "box", 200, 4)
    # The new folder is renamed first, and the files of rank1 at about the same time as the others.
    dying = traced(railyard, "/dev/null", "-P", out / "rank1", "-e",
                   "inject=rename,renameat,renameat2:signal=SIGKILL")
    dying("restore", "box", out, code=-signal.SIGKILL)
    (marker,) = markers(out)
    assert "'200'" in marker.read_text() and (out / "rank3").exists()
    assert marker.name in railyard.fails(Exit.CONFLICT, "save", out, "box")

    railyard("restore", "box", out, f"--name={then}", "--delete")
    assert contents(out) == contents(tmp_path / f"step{then}")


def test_another_version_clears_what_a_killed_restore_staged(railyard: Railyard, tmp_path: Path,
                                                             out: Path) -> None:
    older = save_step(railyard, "box", 100, 3)
    railyard("restore", "box", out)
    save_step(railyard, "box", 200, 3)
    on_reading(railyard, tmp_path / "box/200/shard2", "signal=SIGKILL")(
        "restore", "box", out, code=-signal.SIGKILL)
    assert visible(out) == contents(older) != contents(out) and markers(out) == []
    railyard("restore", "box", out, "--name=100")
    assert contents(out) == contents(older)


def test_in_place_works_under_the_marker(railyard: Railyard, tmp_path: Path, out: Path) -> None:
    source = save_step(railyard, "box", 100, 2)
    (tmp_path / "box/100/shard1").rename(tmp_path / "aside")
    railyard.fails(Exit.DAMAGED, "restore", "box", out, "--in-place")
    assert len(markers(out)) == 1
    (tmp_path / "aside").rename(tmp_path / "box/100/shard1")
    railyard("restore", "box", out, "--in-place")
    assert contents(out) == contents(source)
    assert railyard.json("restore", "box", out, "--in-place")["moved_bytes"] == 0


def test_a_prefix_in_s3_has_the_marker_until_it_is_whole(railyard: Railyard, s3: Place,
                                                         tmp_path: Path) -> None:
    save_step(railyard, "box", 100, 2)
    railyard("restore", "box", s3 / "")
    newer = save_step(railyard, "box", 200, 1)
    assert "--delete" in railyard.fails(Exit.CONFLICT, "restore", "box", s3 / "")
    (tmp_path / "box/200/shard0").rename(tmp_path / "aside")
    railyard.fails(Exit.DAMAGED, "restore", "box", s3 / "", "--delete")
    assert len(s3.paths(MARKER)) == 1
    (tmp_path / "aside").rename(tmp_path / "box/200/shard0")
    railyard("restore", "box", s3 / "", "--delete")
    assert s3.contents() == Folder(newer).contents()


def test_a_disk_with_room_for_one_version(railyard: Railyard, tiny_disk: Path,
                                          tmp_path: Path) -> None:
    for step in ("old", "new"):
        railyard("save", make_tree(tmp_path / step, {"weights": noise(3 * MIB, step)}), "box",
                 f"--name={step}")
    railyard("restore", "box", tiny_disk, "--name=old")
    assert "--in-place" in railyard.fails(Exit.NO_SPACE, "restore", "box", tiny_disk)
    assert contents(tiny_disk) == contents(tmp_path / "old")
    railyard("restore", "box", tiny_disk, "--in-place")
    assert contents(tiny_disk) == contents(tmp_path / "new")


def test_a_quota_that_shows_only_when_it_is_met(railyard: Railyard, out: Path) -> None:
    older = save_step(railyard, "box", 100, 2)
    railyard("restore", "box", out)
    save_step(railyard, "box", 200, 2)
    limited = traced(railyard, "/dev/null", "-e", "inject=pwrite64:error=EDQUOT")
    assert "--in-place" in limited.fails(Exit.NO_SPACE, "restore", "box", out)
    assert contents(out) == contents(older)


def test_a_folder_on_another_file_system_takes_its_files(railyard: Railyard, tiny_disk: Path,
                                                         tmp_path: Path) -> None:
    railyard("save", make_tree(tmp_path / "source", {"disk/new/a": b"a", "disk/b": b"b"}), "box")
    railyard("restore", "box", tiny_disk.parent)
    assert Folder(tiny_disk).contents() == {"new/a": b"a", "b": b"b"}


@pytest.mark.parametrize("came_by", ["restore", "copy", "restore, then prune"])
def test_files_of_another_version_are_refused_removed_or_kept(
        railyard: Railyard, store: Place, tmp_path: Path, out: Path, came_by: str) -> None:
    older = save_step(railyard, store / "box", 100, 4)
    if came_by == "copy":
        shutil.copytree(older, out)
    else:
        railyard("restore", store / "box", out)
    newer = save_step(railyard, store / "box", 200, 2)
    if came_by.endswith("prune"):
        railyard("prune", store / "box", "--keep=1")
    own = {"notes": b"mine", "rank3/log": b"mine",
           "shard3": flip_bit((out / "shard3").read_bytes())}
    make_tree(out, own)
    before = snapshot(out)

    message = railyard.fails(Exit.CONFLICT, "restore", store / "box", out)
    assert "shard2" in message and "--delete" in message and "--merge" in message
    assert snapshot(out) == before

    railyard("restore", store / "box", out, "--merge")
    assert Folder(out).contents() == Folder(older).contents() | Folder(newer).contents() | own
    railyard("restore", store / "box", out, "--delete")
    assert Folder(out).contents() == Folder(newer).contents() | own
    assert not (out / "rank2").exists()
    railyard("restore", store / "box", out)


def test_delete_spares_a_file_that_only_shares_a_checksum(railyard: Railyard, out: Path) -> None:
    save_step(railyard, "box", 100, 2)
    save_step(railyard, "box", 200, 1)
    unsaved = with_own_crc(noise(500, "unsaved"))
    make_tree(out, {"shard1": unsaved})
    railyard("restore", "box", out, "--delete")
    assert (out / "shard1").read_bytes() == unsaved


def test_delete_spares_what_the_user_has_renamed_or_copied(railyard: Railyard, out: Path) -> None:
    save_step(railyard, "box", 100, 2)
    railyard("restore", "box", out)
    (out / "shard1").rename(out / "best")
    shutil.copytree(out / "rank1", out / "backup")
    newer = save_step(railyard, "box", 200, 1)
    railyard("restore", "box", out, "--delete")
    assert set(Folder(out).paths()) == {*Folder(newer).paths(), "best", "backup/state"}


def test_a_restore_keeps_out_of_other_containers(railyard: Railyard, tmp_path: Path) -> None:
    save_step(railyard, "box", 100, 1)
    save_step(railyard, "other", 200, 1)
    before = snapshot(tmp_path / "other")
    for folder in ("other/200", "other/.railyard/log"):
        railyard.fails(Exit.INVALID, "restore", "box", folder)
        Crew(railyard, "restore", "box", folder, size=2).fails(Exit.INVALID)
    assert snapshot(tmp_path / "other") == before


def test_what_a_killed_restore_has_staged_is_no_checkpoint(railyard: Railyard, tmp_path: Path,
                                                           out: Path) -> None:
    save_step(railyard, "box", 100, 80)
    on_reading(railyard, tmp_path / "box/100/shard9", "signal=SIGKILL")(
        "restore", "box", out, code=-signal.SIGKILL)
    assert "no data" in railyard.fails(Exit.INVALID, "save", out, "box")
    assert railyard.json("save", make_tree(out, {"state": b"1"}), "box")["files"] == 1


def test_a_failure_leaves_the_modes_of_folders(railyard: Railyard, tmp_path: Path,
                                               out: Path) -> None:
    source = make_tree(tmp_path / "source", {"closes/a": b"a", "opens/b": b"b"})
    shutil.copytree(source, out)
    (out / "opens/b").write_bytes(b"older")
    (source / "closes").chmod(0o500)
    (out / "opens").chmod(0o555)
    railyard("save", source, "box", "--name=v")
    (tmp_path / "box/v/opens/b").unlink()
    before = {path: path.stat().st_mode for path in out.rglob("*")}
    railyard.fails(Exit.DAMAGED, "restore", "box", out)
    assert {path: path.stat().st_mode for path in out.rglob("*")} == before


def test_delete_spares_the_last_copy_of_a_damaged_version(railyard: Railyard,
                                                          tmp_path: Path) -> None:
    save_step(railyard, "box", 100, 1)
    newer = save_step(railyard, "box", 200, 2)
    (tmp_path / "box/200/shard1").unlink()
    before = snapshot(newer)
    assert "shard1" in railyard.fails(Exit.CONFLICT, "restore", "box", newer, "--name=100",
                                      "--delete")
    assert snapshot(newer) == before


def test_include_looks_only_at_its_own_paths(railyard: Railyard, out: Path) -> None:
    older = save_step(railyard, "box", 100, 3)
    railyard("restore", "box", out)
    newer = save_step(railyard, "box", 200, 1)
    railyard("restore", "box", out, "--include=rank0")
    railyard.fails(Exit.CONFLICT, "restore", "box", out, "--include=rank*")
    railyard("restore", "box", out, "--include=rank*", "--delete")
    assert Folder(out).contents() == {
        "rank0/state": (newer / "rank0/state").read_bytes(),
        **{f"shard{number}": (older / f"shard{number}").read_bytes() for number in range(3)}}


@pytest.mark.parametrize("flags", [[], ["--in-place"]])
def test_a_file_may_become_a_folder_and_back(railyard: Railyard, tmp_path: Path, out: Path,
                                             flags: list[str]) -> None:
    trees = {"file": {"state": b"1", "z": b"1"}, "folder": {"state/a/b": b"2", "z": b"2"}}
    for name, files in trees.items():
        railyard("save", make_tree(tmp_path / name, files), "box", f"--name={name}")
    railyard("restore", "box", out, "--name=file")
    for name in ("folder", "file"):
        before = snapshot(out)
        assert "state" in railyard.fails(Exit.CONFLICT, "restore", "box", out, f"--name={name}",
                                         "--merge", *flags)
        assert snapshot(out) == before
        railyard("restore", "box", out, f"--name={name}", "--delete", *flags)
        assert contents(out) == contents(tmp_path / name)


def test_the_choices_in_python(python: Python, railyard: Railyard, out: Path) -> None:
    save_step(railyard, "box", 100, 2)
    newer = save_step(railyard, "box", 200, 1)
    assert "--merge" in railyard.fails(Exit.INVALID, "restore", "box", out, "--delete", "--merge")
    python("""
        railyard.restore("box", "out", "100", in_place=True)
        with raises(FileExistsError, "--delete"):
            railyard.restore("box", "out")
        with raises(ValueError, "delete and merge"):
            railyard.restore("box", "out", delete=True, merge=True)
        railyard.restore("box", "out", merge=True)
        assert Path("out/shard1").exists()
        railyard.restore("box", "out", delete=True)
    """)
    assert contents(out) == contents(newer)


@pytest.mark.parametrize("locks", ["work", "are refused"])
def test_many_processes_may_run_one_restore(railyard: Railyard, tmp_path: Path, out: Path,
                                            locks: str) -> None:
    source = make_tree(tmp_path / "source", {
        "large": noise(40 * MIB), **{f"{i % 3}/{i}": noise(100, i) for i in range(100)}})
    railyard("save", source, "box")
    if locks != "work":
        railyard = traced(railyard, "/dev/null", "--seccomp-bpf", "-e", "trace=fcntl",
                          "-e", "inject=fcntl:error=ENOLCK", "-P", out / lock_name(tmp_path))
    for _ in range(2):
        for job in [railyard.start("restore", "box", out) for _ in range(6)]:
            job.finish()
        assert contents(out) == contents(source)


def lock_name(home: Path) -> str:
    return ".railyard-lock-" + hashlib.sha256(f"{home}/box\0".encode()).hexdigest()[:16]


@pytest.mark.parametrize("size, code", [(6 * MIB, Exit.NO_SPACE), (3 * MIB, Exit.DAMAGED)])
def test_in_place_removes_nothing_for_a_version_that_cannot_come(
        railyard: Railyard, tiny_disk: Path, tmp_path: Path, size: int, code: Exit) -> None:
    railyard("save", make_tree(tmp_path / "new", {"weights": noise(size)}), "box", "--name=new")
    (tmp_path / "box/new/weights").unlink()
    before = contents(make_tree(tiny_disk, {"weights": noise(3 * MIB, "old")}))
    railyard.fails(code, "restore", "box", tiny_disk, "--in-place")
    assert contents(tiny_disk) == before


def test_in_place_counts_no_room_that_another_name_holds(railyard: Railyard, tiny_disk: Path,
                                                         tmp_path: Path) -> None:
    railyard("save", make_tree(tmp_path / "new", {"weights": noise(3 * MIB)}), "box")
    make_tree(tiny_disk, {"weights": noise(3 * MIB, "old")})
    (tiny_disk / "kept").hardlink_to(tiny_disk / "weights")
    railyard.fails(Exit.NO_SPACE, "restore", "box", tiny_disk, "--in-place")
    assert (tiny_disk / "weights").exists()
