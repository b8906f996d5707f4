"""cp with filters, dry runs, and files that fail. --delete is in test_cp_delete.py."""

import json
from pathlib import Path

import pytest

from harness import faults
from harness.command import PATIENCE_S, Exit, Railyard
from harness.crew import Crew, held_at, litter, on_reading, receipts
from harness.gateway import Gateway
from harness.messages import Request, is_download, is_upload
from harness.places import Folder, Place, Prefix
from harness.python import Python
from harness.trees import NOT_UTF8, PART_BYTES, contents, make_tree, noise, snapshot

FILES = {"a.pt": b"1", "a.tmp": b"22", "logs/x.tmp": b"3", "logs/y.txt": b"4", "ranks/7/logs": b"5",
         "ranks/7/b.pt": b"6", "ranks/8/b.pt": b"7"}


@pytest.fixture
def tree(tmp_path: Path) -> Path:
    return make_tree(tmp_path / "tree", FILES)


def test_filters_choose_alike_for_cp_and_save(railyard: Railyard, store: Place, tree: Path,
                                              out: Path) -> None:
    flags = ["--include=*.pt", "--include=logs", "--exclude=ranks/8", "--exclude=*.tmp"]
    chosen = ["a.pt", "logs/y.txt", "ranks/7/b.pt", "ranks/7/logs"]
    store.fill({f"all/{path}": content for path, content in FILES.items()})
    assert railyard.json("cp", "-r", store / "all", store / "some", *flags)["files"] == 4
    assert store.paths("some/") == [f"some/{path}" for path in chosen]
    railyard("save", tree, store / "box", *flags)
    railyard("restore", store / "box", out)
    assert sorted(contents(out)) == sorted([*chosen, "logs", "ranks", "ranks/7"])


def test_folders_above_a_match_keep_their_modes(railyard: Railyard, tree: Path, out: Path) -> None:
    (tree / "ranks").chmod(0o700)
    railyard("cp", "-r", tree, out, "--include=ranks/7/*.pt")
    assert snapshot(out) == {path: snapshot(tree)[path]
                             for path in ("ranks", "ranks/7", "ranks/7/b.pt")}


def test_several_sources_are_filtered_by_their_names(railyard: Railyard, tree: Path,
                                                     out: Path) -> None:
    railyard("cp", "-r", *tree.iterdir(), out, "--exclude=*.tmp", "--exclude=ranks/7")
    assert Folder(out).paths() == ["a.pt", "logs/y.txt", "ranks/8/b.pt"]


def test_globs_that_choose_nothing_are_an_error(railyard: Railyard, tree: Path, out: Path) -> None:
    as_for_aws = ["--exclude=*", "--include=*.pt"]
    assert "--include" in railyard.fails(Exit.NOT_FOUND, "cp", "-r", tree, out, *as_for_aws)
    assert "globs" in railyard.fails(Exit.INVALID, "save", tree, out, *as_for_aws)
    assert "../x" in railyard.fails(Exit.INVALID, "cp", "-r", tree, out, "--exclude=../x")
    assert not out.exists()


@pytest.mark.parametrize("command", [["cp", "-r"], ["save"]])
def test_what_is_excluded_is_never_looked_at(
        unprivileged: Railyard, tree: Path, out: Path, command: list[str]) -> None:
    (tree / "outside").symlink_to("/etc/passwd")
    (tree / "logs").chmod(0)
    assert unprivileged(*command, tree, out, "--exclude=logs/", "--exclude=outside").stderr == ""
    (tree / "logs").chmod(0o700)


def test_no_filter_hides_an_unfinished_restore(railyard: Railyard, tree: Path, out: Path) -> None:
    (tree / "RAILYARD-RESTORE-INCOMPLETE-1").touch()
    assert "restore" in railyard.fails(Exit.CONFLICT, "save", tree, out, "--include=*.pt")


@pytest.mark.parametrize("command", [["cp", "-r"], ["save"]])
def test_workers_must_have_the_same_filters(railyard: Railyard, tree: Path, out: Path,
                                            command: list[str]) -> None:
    crew = Crew(held_at(railyard, tree / "a.pt"), *command, tree, out, "--exclude=*.tmp", size=2,
                ranks=[0])
    crew.wait_for_members(Folder(out))
    crew.start(1, railyard, *command, tree, out, "--exclude=*.pt").process.wait(PATIENCE_S)
    crew.release()
    assert "--exclude" in crew.fails(Exit.INVALID)


def test_a_save_with_other_filters_is_another_transfer(railyard: Railyard, s3: Prefix,
                                                       gateway: Gateway, medium: Path) -> None:
    gateway.stall_after(3)
    job = railyard.via(gateway).without_timeout().start("save", medium, s3 / "box")
    job.wait_until(lambda: receipts(s3))
    job.process.terminate()
    job.finish(Exit.TERMINATED)
    assert railyard.json("save", medium, s3 / "box", "--exclude=weights")["files"] == 1
    assert [each["files"] for each in railyard.json("transfers", s3 / "box")] == [2]


def test_a_dry_run_lists_what_differs_and_changes_nothing(railyard: Railyard, store: Place,
                                                          tree: Path) -> None:
    before = {"to/a.pt": b"1", "to/a.tmp": b"xx", "to/old": b"old"}
    store.fill(before)
    words = ["cp", "-r", tree, store / "to", "--exclude=ranks", "--delete"]
    assert railyard(*words, "--dry-run").text.splitlines() == [
        "would copy a.tmp", "would copy logs/x.tmp", "would copy logs/y.txt", "would delete old",
        "would copy 3 files, 4 B, and delete 1 file"]
    planned = railyard.json(*words, "--dry-run")
    assert [(each["action"], each["path"]) for each in planned["changes"]][-2:] == [
        ("copy", "logs/y.txt"), ("delete", "old")]
    assert store.contents() == before
    done = railyard.json(*words)
    for field in ("files", "bytes", "moved_bytes", "skipped_bytes", "deleted"):
        assert done[field] == planned[field]
    assert railyard.json(*words, "--dry-run")["changes"] == []


def test_a_dry_run_makes_no_folder(railyard: Railyard, tree: Path, out: Path) -> None:
    assert len(railyard.json("cp", "-r", "--dry-run", "--delete", tree, out)["changes"]) == 7
    assert not out.exists()


def test_unreadable_files_withhold_no_other(unprivileged: Railyard, store: Place,
                                            tree: Path) -> None:
    (tree / "empty").touch()
    victims = [tree / "a.pt", tree / "empty", tree / "ranks/7"]
    for victim in victims:
        victim.chmod(0)
    for _ in range(2):
        result = unprivileged("cp", "-r", "--json", tree, store / "to", code=Exit.DENIED)
        assert [(each["location"], each["exit_code"]) for each in
                json.loads(result.stdout)["failures"]] == [(str(each), 5) for each in victims]
        assert all(result.stderr.count(f"{victim}:") == 1 for victim in victims)
        assert store.paths() == ["to/a.tmp", "to/logs/x.tmp", "to/logs/y.txt", "to/ranks/8/b.pt"]
    victims[-1].chmod(0o700)


def test_what_is_in_the_way_withholds_no_other(railyard: Railyard, out: Path,
                                               tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source",
                       dict.fromkeys(["a", "d/*", "d/e", "f/g/h", "link/i", "z"], b"new"))
    mine = dict.fromkeys(["d/*/mine", "extra", "f"], b"mine")
    make_tree(out, mine)
    (out / "link").symlink_to("d")
    for flags in (["--dry-run"], []):
        report = railyard.json("cp", "-r", "--delete", *flags, source, out, code=Exit.CONFLICT)
        assert [each["location"] for each in report["failures"]] == [
            str(out / path) for path in ("d/*", "f", "link")]
        assert report["deleted"] == 0
        if flags:
            assert [each["path"] for each in report["changes"]] == ["a", "d/e", "z"]
    (out / "link").unlink()
    assert Folder(out).contents() == {**mine, "a": b"new", "d/e": b"new", "z": b"new"}


def test_a_missing_source_withholds_no_other(railyard: Railyard, tree: Path, out: Path) -> None:
    assert "gone" in railyard.fails(Exit.NOT_FOUND, "cp", tree / "gone", tree / "a.pt", out)
    assert Folder(out).paths() == ["a.pt"]


def test_a_read_error_leaves_the_old_file_and_no_litter(railyard: Railyard, store: Place,
                                                        tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {"big": bytes(7 * PART_BYTES), "z": b"z"})
    store.write("to/big", b"old")
    failing = on_reading(railyard, source / "big", "error=EIO")
    report = failing.json("cp", "-r", source, store / "to", code=Exit.FAILED)
    assert [each["location"] for each in report["failures"]] == [str(source / "big")]
    assert store.contents() == {"to/big": b"old", "to/z": b"z"}


def is_for_bad(request: Request) -> bool:
    return is_download(request) and "/bad" in request.path


def test_a_file_that_changes_withholds_no_other(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                                out: Path) -> None:
    s3.fill({"bad": b"1", "good": b"2"})
    gateway.inject(faults.meanwhile(lambda: s3.write("bad", b"3")), when=is_for_bad)
    assert "bad" in railyard.via(gateway).fails(Exit.SOURCE_CHANGED, "cp", "-r", s3 / "", out)
    assert Folder(out).paths() == ["good"]


def test_a_crew_goes_on_after_refused_objects(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                              out: Path) -> None:
    s3.fill({"bad-large": noise(2 * PART_BYTES + 1), "bad-small": b"1", "good": b"2"})
    gateway.inject(faults.refuse(403, "AccessDenied"), when=is_for_bad)
    crew = Crew(railyard.via(gateway), "cp", "-r", s3 / "", out, size=2)
    results = [job.finish(Exit.DENIED) for job in crew.jobs.values()]
    assert all("2 failures" in result.message for result in results)
    report = json.loads(max(result.stdout for result in results))
    assert sorted(each["location"] for each in report["failures"]) == [
        s3 / "bad-large", s3 / "bad-small"]
    assert [path for path in Folder(out).paths() if ".railyard-" not in path] == ["good"]
    railyard("cp", "-r", s3 / "", out)
    assert Folder(out).contents() == s3.contents()


def test_a_resumed_copy_tries_a_failed_file_again(railyard: Railyard, s3: Prefix,
                                                  gateway: Gateway) -> None:
    files = {"bad": noise(PART_BYTES), "z": noise(PART_BYTES, 1)}
    s3.fill({f"from/{path}": content for path, content in files.items()})
    gateway.inject(faults.refuse(403, "AccessDenied"), when=is_for_bad)
    gateway.hang(is_upload)
    job = railyard.via(gateway).without_timeout().start("cp", "-r", s3 / "from", s3 / "to")
    job.wait_until(lambda: receipts(s3))
    job.process.terminate()
    job.finish(Exit.TERMINATED)
    gateway.reset()
    railyard("cp", "-r", s3 / "from", s3 / "to")
    assert {path: s3.read(f"to/{path}") for path in files} == files and litter(s3, "to") == []


def test_a_name_that_s3_cannot_hold_withholds_no_other(railyard: Railyard, s3: Prefix,
                                                       small: Path) -> None:
    make_tree(small, {NOT_UTF8: b"x", "/".join(["z" * 200] * 6): b"x"})
    report = railyard.json("cp", "-r", small, s3 / "", code=Exit.INVALID)
    assert report["failure_count"] == 2 and report["failures"][0]["location_hex"].endswith("e9")
    assert s3.paths() == ["meta/config", "weights"]


def test_a_key_that_posix_cannot_hold_withholds_no_other(railyard: Railyard, ceph: Prefix,
                                                         out: Path) -> None:
    bad = {"both": b"x", "data/": noise(5000), "n" * 300: b"x"}
    ceph.fill({**bad, "both.txt": b"1", "both/f": b"2", "z": b"3"})
    report = railyard.json("cp", "-r", ceph / "", out, code=Exit.INVALID)
    assert [each["location"] for each in report["failures"]] == [ceph / key for key in bad]
    assert Folder(out).paths() == ["both.txt", "both/f", "z"]
    assert "both" in railyard.fails(Exit.INVALID, "save", ceph / "", "box")
    assert railyard.version_names("box") == []


@pytest.mark.parametrize("command", [["cp", "-r"], ["save"]])
def test_folder_markers_are_no_failure(railyard: Railyard, ceph: Prefix, out: Path,
                                       command: list[str]) -> None:
    ceph.fill({"a/": b"0", "a/f": b"1", "a//": b"", "b": b"", "b.x": b"2", "b/f": b"3"})
    railyard(*command, ceph / "", out)
    top = out / "save-1" if command == ["save"] else out
    assert Folder(top).contents() == {"a/f": b"1", "b.x": b"2", "b/f": b"3"}


def test_from_python(python: Python, tree: Path, out: Path) -> None:
    make_tree(out, {"old": b"old"})
    python("""
        assert railyard.save("tree", "box", include="*.pt", exclude=["8"]).files == 2
        options = dict(recursive=True, exclude=["*.tmp", "ranks", "logs"], delete=True)
        planned = railyard.copy("tree", "out", dry_run=True, **options)
        assert planned.changes == [railyard.Change("copy", "a.pt", "file", 1),
                                   railyard.Change("delete", "old", "file", 3)]
        assert railyard.copy("tree", "out", **options).deleted == 1
        try:
            railyard.copy(["gone", "tree/a.tmp"], "out")
        except FileNotFoundError as error:
            assert list(error.failures) == [os.path.abspath("gone")] and error.summary.files == 1
        else:
            raise AssertionError
    """)
    assert Folder(out).paths() == ["a.pt", "a.tmp"]
