"""Edits outlive checkpoints, pin nothing else, and are collected without a prune."""

import os
from pathlib import Path

from harness.command import Exit, Railyard
from harness.mounting import Mounter
from harness.places import Folder, Place
from harness.python import Python
from harness.trees import MIB, make_tree, noise
from harness.usage import data_bytes, expect_counts_agree
from lab.job import Job
from lab.states import States


def save(railyard: Railyard, box: str, name: str, files: dict[str, bytes]) -> None:
    source = make_tree(Path(railyard.environment["HOME"], name), files)
    railyard("save", source, box, "--name", name)


def files_in(railyard: Railyard, box: str, *which: str) -> dict[str, bytes]:
    out = Path(railyard.environment["HOME"], f"out-{os.urandom(8).hex()}")
    railyard("restore", box, out, *which)
    return Folder(out).contents()


def test_a_log_that_is_open_stays_through_saves_and_rollbacks(railyard: Railyard, store: Place,
                                                              mount: Mounter) -> None:
    box = store / "box"
    railyard("cont", "create", box, "--keep=2")
    root = mount(box)
    (root / "logs").mkdir()
    with open(root / "logs/train.log", "wb", buffering=0) as log:
        for step in range(5):
            log.write(b"%d" % step)
            os.fsync(log.fileno())
            save(railyard, box, f"step-{step}", {"model": noise(MIB, step), f"only-{step}": b"x"})
        railyard("rollback", box, "--name=step-3")
        log.write(b"end")
    assert files_in(railyard, box) == {
        "logs/train.log": b"01234end", "model": noise(MIB, 3), "only-3": b"x"}
    assert railyard.version_names(box) == ["step-4", "rollback-6"]
    assert "logs/train.log" not in files_in(railyard, box, "--name=step-4")
    assert data_bytes(store) == 2 * (MIB + 1) + len(b"01234end")
    expect_counts_agree(railyard, store)


def test_uncommitted_writes_outlive_a_save(railyard: Railyard, python: Python) -> None:
    """In one process, since a fork would flush the files of a mount."""
    save(railyard, "box", "a", {"stays": b"0", "displaced": b"0"})
    make_tree(Path(railyard.environment["HOME"], "b"), {"displaced": b"new"})
    python("""
        with railyard.open("box", "stays", "ab") as stays, \\
                railyard.open("box", "displaced", "ab") as displaced:
            for step in (b"1", b"2"):
                for file in (stays, displaced):
                    file.write(step)
                    file.flush()
                railyard.save("b", "box", name="b")
    """)
    files = files_in(railyard, "box")
    assert (files.pop("stays"), files.pop("displaced")) == (b"012", b"new")
    assert list(files.values()) == [b"012"]


def test_a_rollback_puts_no_hole_into_an_open_log(railyard: Railyard, mount: Mounter) -> None:
    with open(mount("box") / "log", "wb", buffering=0) as log:
        log.write(b"1")
        os.fsync(log.fileno())
        railyard("snapshot", "box", "--name=good")
        log.write(b"2")
        os.fsync(log.fileno())
        railyard("rollback", "box", "--name=good")
        log.write(b"3")
    files = files_in(railyard, "box")
    assert files.pop("log") == b"1" and list(files.values()) == [b"123"]


def test_a_rename_with_write_back_outlives_a_save(railyard: Railyard, mount: Mounter) -> None:
    railyard("cont", "create", "box", "--keep=1")
    save(railyard, "box", "a", {"model": b"a"})
    root = mount("box", "--write-back")
    (root / "model").rename(root / "best")
    save(railyard, "box", "b", {"model": b"b"})
    railyard("unmount", root)
    assert files_in(railyard, "box") == {"model": b"b", "best": b"a"}


def test_a_rollback_does_not_open_a_private_folders_files(railyard: Railyard, mount: Mounter,
                                                          out: Path) -> None:
    folder = mount("box") / "folder"
    folder.mkdir()
    railyard("snapshot", "box", "--name=open")
    folder.chmod(0o700)
    (folder / "key").write_text("secret")
    railyard("rollback", "box", "--name=open")
    railyard("restore", "box", out)
    assert (out / "folder/key").stat().st_mode & 0o077 == 0


def test_an_edit_does_not_make_a_rerun_save_again(railyard: Railyard, mount: Mounter,
                                                  small: Path) -> None:
    (mount("box") / "notes").write_text("notes")
    railyard("save", small, "box")
    railyard("save", small, "box")
    assert len(railyard.version_names("box")) == 1


def test_edits_do_not_hold_a_pruned_snapshot(railyard: Railyard, mount: Mounter,
                                             tmp_path: Path) -> None:
    save(railyard, "box", "a", {"model": noise(MIB)})
    railyard("snapshot", "box", "--name=best")
    railyard("prune", "box", "--name=a")
    railyard("unmount", make_tree(mount("box"), {"notes": b"notes"}))
    railyard("prune", "box", "--name=best")
    assert data_bytes(Folder(tmp_path)) == len(b"notes")


def test_the_uploads_of_a_removed_file_are_freed(railyard: Railyard, mount: Mounter,
                                                 tmp_path: Path) -> None:
    root = mount("box")
    with open(root / "scratch", "wb") as file:
        file.write(noise(9 * MIB))
        (root / "scratch").unlink()
    railyard("unmount", root)
    assert data_bytes(Folder(tmp_path)) == 0


def test_an_edited_file_of_a_version_pins_only_itself(railyard: Railyard, store: Place,
                                                      mount: Mounter) -> None:
    box = store / "box"
    railyard("cont", "create", box, "--keep=1")
    save(railyard, box, "a", {"model": noise(MIB), "best/weights": noise(3000), "notes": b"one"})
    root = mount(box)
    (root / "best").rename(root / "kept")
    with open(root / "notes", "ab") as notes:
        notes.write(b", two")
    save(railyard, box, "b", {"model": b"new"})
    assert files_in(railyard, box) == {
        "model": b"new", "kept/weights": noise(3000), "notes": b"one, two"}
    assert data_bytes(store) == 3 + 3000 + len(b"one, two")
    expect_counts_agree(railyard, store)

    assert sorted(os.listdir(root)) == ["kept", "model", "notes"]
    (root / "kept/weights").unlink()
    (root / "notes").unlink()
    railyard("unmount", root)
    assert data_bytes(store) == 3
    expect_counts_agree(railyard, store)


def test_what_a_version_displaces_is_listed_alone(railyard: Railyard, store: Place,
                                                  mount: Mounter) -> None:
    box = store / "box"
    save(railyard, box, "a", {"model": b"a"})
    edits = {"config": b"mine", "becomes-a-file/x": b"x", "becomes-a-folder": b"y"}
    railyard("unmount", make_tree(mount(box), {**edits, "shared/stays": b"z"}))
    version = {"config": b"b", "becomes-a-file": b"b", "becomes-a-folder/b": b"b", "shared/b": b"b"}
    save(railyard, box, "b", version)
    assert files_in(railyard, box) == {**version, "shared/stays": b"z"}
    aside = railyard.json("versions", box)[-1]
    assert (aside["kind"], aside["folder"], aside["files"]) == ("edit", None, 3)
    railyard("prune", box, "--keep=1")
    assert files_in(railyard, box, "--name", aside["name"]) == edits
    assert "restore" in railyard.fails(Exit.INVALID, "rollback", box, "--name", aside["name"])

    railyard("prune", box, "--name", aside["name"])
    assert data_bytes(store) == 5
    expect_counts_agree(railyard, store)


def test_a_rollback_to_a_snapshot_loses_no_later_edit(railyard: Railyard, mount: Mounter) -> None:
    root = make_tree(mount("box"), {"changed": b"old", "renamed": b"r", "same": b"s"})
    railyard("snapshot", "box", "--name=then")
    (root / "renamed").rename(root / "moved")
    make_tree(root, {"changed": b"new", "added": b"a"})
    railyard("rollback", "box", "--name=then")
    assert files_in(railyard, "box", "--name", railyard.version_names("box")[-1]) == {
        "changed": b"new"}

    again = mount("box")
    assert (again / "moved").stat().st_ino != (again / "renamed").stat().st_ino
    (again / "moved").write_bytes(b"m")
    save(railyard, "box", "next", {"model": b"1"})
    assert files_in(railyard, "box") == {"changed": b"old", "renamed": b"r", "moved": b"m",
                                         "same": b"s", "added": b"a", "model": b"1"}


def test_edits_stay_when_their_version_is_removed(railyard: Railyard, mount: Mounter) -> None:
    save(railyard, "box", "a", {"model": b"a", "config": b"a"})
    save(railyard, "box", "b", {"model": b"b", "config": b"b"})
    make_tree(mount("box"), {"config": b"mine"})
    railyard("prune", "box", "--name=b")
    assert files_in(railyard, "box") == {"model": b"a", "config": b"mine"}
    railyard("prune", "box", "--name=a")
    assert files_in(railyard, "box") == {"config": b"mine"}
    restore = ("restore", "box", "job", "--if-exists")
    assert "--start-afresh" in railyard.fails(Exit.NOT_FOUND, *restore)
    assert railyard.json(*restore, "--start-afresh")["version"] is None


def test_metrics_stay_through_a_jobs_checkpoints(railyard: Railyard, python: Python) -> None:
    assert python("""
        def run():
            with railyard.Checkpointer("box", cache="cache", keep=1) as job:
                with job.restart() as found:
                    say(found and sorted(os.listdir(found.folder)))
                    first = int(found.name) + 1 if found else 0
                for step in range(first, first + 2):
                    with job.checkpoint(str(step)) as folder:
                        (folder / "model").write_text(str(step))
                    job.wait()
                    with railyard.open("box", "metrics", "a") as metrics:
                        metrics.write(str(step))
        run()
        __import__("shutil").rmtree("cache")
        run()
    """) == [None, ["model"]]
    assert railyard.version_names("box") == ["3"]
    assert files_in(railyard, "box") == {"model": b"3", "metrics": b"0123"}


def test_so_they_do_with_scr(railyard: Railyard, job: Job, states: States, python: Python) -> None:
    job = job.with_env(SCR_PREFIX_SIZE="1")
    job.succeed(states.write("one"))
    python('with railyard.open(args[0], "notes", "w") as f: f.write("kept")', job.prefix)
    job.succeed(states.restart(), states.write("two"))
    assert states.came_back("one")
    assert railyard.version_names(job.prefix) == ["two"]
    assert railyard("cat", job.prefix / "notes", "--newest").stdout == b"kept"


def test_many_commits_leave_a_small_container(railyard: Railyard, mount: Mounter,
                                              tmp_path: Path) -> None:
    root = mount("box")
    for number in range(700):
        (root / f"file-{number % 10}").write_bytes(noise(100, number))
    railyard("unmount", root)
    place = Folder(tmp_path)
    assert len(place.paths("box/.railyard/log/")) <= 2 + 128 + 64
    assert data_bytes(place) == 10 * 100
    assert len(place.paths("box/")) < 230
    assert files_in(railyard, "box") == {f"file-{n % 10}": noise(100, n) for n in range(690, 700)}


def test_an_edited_file_does_not_hold_its_pack(railyard: Railyard, store: Place,
                                               mount: Mounter) -> None:
    box = store / "box"
    railyard("cont", "create", box, "--pack", "--keep=1")
    files = {name: noise(50_000, seed) for seed, name in enumerate(("log", "moved", "key", "rest"))}
    save(railyard, box, "a", files)
    root = mount(box)
    with open(root / "log", "ab") as log:
        log.write(b"more")
    (root / "moved").rename(root / "best")
    (root / "key").chmod(0o600)
    railyard("unmount", root)
    save(railyard, box, "b", {"model": b"b"})
    assert files_in(railyard, box) == {
        "log": files["log"] + b"more", "best": files["moved"], "key": files["key"], "model": b"b"}
    assert data_bytes(store) == 150_000 + len(b"more") + 1
    expect_counts_agree(railyard, store)


def test_a_truncation_cuts_what_another_node_copies_out_of_a_pack(railyard: Railyard,
                                                                  mount: Mounter) -> None:
    railyard("cont", "create", "box", "--pack")
    save(railyard, "box", "a", {"d/file": b"old bytes", "d/other": b"other"})
    here, there = mount("box"), mount("box")
    (here / "d").rename(here / "e")
    with open(here / "e/file", "wb", buffering=0) as file:
        (there / "e/file").chmod(0o600)
        file.write(b"new")
    assert files_in(railyard, "box") == {"e/file": b"new", "e/other": b"other"}
