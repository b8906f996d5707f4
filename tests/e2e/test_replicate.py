"""Copying versions from container to container."""

import os
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.crew import Crew, moved, receipts
from harness.gateway import Gateway
from harness.messages import is_upload
from harness.mounting import Mounter
from harness.places import Place
from harness.scr import flip_a_bit, restarts_from
from harness.trees import contents, make_awkward_tree, make_tree, snapshot, totals
from lab.job import Job
from lab.states import States


def save_steps(railyard: Railyard, box: str, *names: str) -> None:
    for name in names:
        source = make_tree(Path(railyard.environment["HOME"], "step"), {"state": name.encode()})
        railyard("save", source, box, "--name", name, "--replace", f"--attr=step={name}")


def described(railyard: Railyard, box: str) -> list[tuple[object, ...]]:
    return [(each["name"], each["kind"], each["bytes"], each["attributes"])
            for each in railyard.json("versions", box)]


def test_a_replica_is_the_same_tree_and_needs_no_original(railyard: Railyard, store: Place,
                                                          tmp_path: Path, out: Path) -> None:
    source = make_awkward_tree(tmp_path / "source")
    railyard("save", source, "scratch", "--name=v", "--pack")
    assert railyard.json("replicate", "scratch", store / "box")["versions"] == ["v"]
    assert railyard.json("replicate", "scratch", store / "box")["moved_bytes"] == 0
    railyard("cont", "destroy", "scratch")
    railyard("replicate", store / "box", "back", "--incremental")
    railyard("restore", "back", out)
    assert snapshot(out) == snapshot(source)


def test_copies_keep_their_order_however_they_are_made(railyard: Railyard, store: Place) -> None:
    box = store / "box"
    save_steps(railyard, box, "own")
    save_steps(railyard, "scratch", "a", "b")
    railyard("snapshot", "scratch", "--name=best", "--from=a")
    save_steps(railyard, "scratch", "c")
    railyard("replicate", "scratch", box)
    railyard("replicate", "scratch", box, "--name=a")
    assert railyard("cat", f"{box}/state", "--newest").text == "c"
    railyard("replicate", "scratch", box, "--all")
    assert described(railyard, box)[1:] == described(railyard, "scratch")


def test_all_does_not_bring_back_what_the_archive_removed(railyard: Railyard) -> None:
    save_steps(railyard, "scratch", "a", "b", "c")
    railyard("cont", "create", "archive", "--keep=2")
    railyard("replicate", "scratch", "archive", "--all")
    assert railyard.json("replicate", "scratch", "archive", "--all")["moved_bytes"] == 0
    assert railyard.version_names("archive") == ["b", "c"]


def test_a_name_is_taken_only_if_asked(railyard: Railyard) -> None:
    save_steps(railyard, "scratch", "latest")
    railyard("snapshot", "scratch", "--name=best")
    railyard("replicate", "scratch", "archive", "--all")
    save_steps(railyard, "scratch", "other", "latest")
    railyard("snapshot", "scratch", "--name=best", "--from=other", "--replace")
    assert "--replace" in railyard.fails(Exit.CONFLICT, "replicate", "scratch", "archive")
    railyard("replicate", "scratch", "archive", "--all", "--replace")
    assert described(railyard, "archive") == described(railyard, "scratch")


def test_old_versions_do_not_displace_the_archives_own(railyard: Railyard) -> None:
    save_steps(railyard, "scratch", "a", "b", "c")
    railyard("cont", "create", "archive", "--keep=2")
    railyard("replicate", "scratch", "archive")
    save_steps(railyard, "archive", "d", "e")
    railyard("replicate", "scratch", "archive", "--all")
    assert railyard.version_names("archive") == ["d", "e"]


def test_a_replaced_copy_keeps_its_place(railyard: Railyard) -> None:
    save_steps(railyard, "scratch", "a", "b", "c")
    railyard("replicate", "scratch", "archive", "--all")
    railyard("replicate", "scratch", "archive", "--name=a", "--replace", "--pack")
    railyard("replicate", "scratch", "archive", "--all", "--replace", "--incremental")
    assert railyard.version_names("archive") == ["a", "b", "c"]
    assert railyard("cat", "archive/state", "--newest").text == "c"


def test_a_purged_version_withholds_no_other(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "scratch", "a", "b")
    (tmp_path / "scratch/a/state").unlink()
    railyard.fails(Exit.DAMAGED, "replicate", "scratch", "archive", "--all")
    assert railyard.version_names("archive") == ["b"]


@pytest.mark.parametrize("flags", [[], ["--all"]], ids=str)
def test_a_corrupt_copy_is_mended(railyard: Railyard, tmp_path: Path, flags: list[str]) -> None:
    save_steps(railyard, "scratch", "a")
    railyard("replicate", "scratch", "archive")
    flip_a_bit(tmp_path / "archive/a/state")
    if flags:
        railyard("verify", "archive", code=Exit.DAMAGED)
    railyard("replicate", "scratch", "archive", *flags)
    railyard("verify", "archive")


def test_a_copy_that_lacks_a_file_is_mended(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "scratch", "a")
    railyard("replicate", "scratch", "archive")
    (tmp_path / "archive/a/state").unlink()
    railyard("replicate", "scratch", "archive", "--all")
    railyard("verify", "archive")


def test_going_back_skips_what_is_there(railyard: Railyard, store: Place) -> None:
    railyard("cont", "create", "scratch", "--keep=2")
    save_steps(railyard, "scratch", "a", "b")
    railyard("replicate", "scratch", store / "box", "--all")
    save_steps(railyard, "scratch", "c")
    railyard("snapshot", "scratch", "--name=best")
    railyard("replicate", "scratch", store / "box", "--all")
    report = railyard.json("replicate", store / "box", "scratch", "--all")
    assert (report["versions"], report["moved_bytes"]) == (["b", "c", "best"], 0)
    assert railyard.version_names("scratch") == ["b", "c", "best"]


def test_going_back_mends_a_purged_version(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "scratch", "a", "b")
    railyard("replicate", "scratch", "archive", "--all")
    (tmp_path / "scratch/a/state").unlink()
    railyard("replicate", "archive", "scratch", "--all")
    assert railyard.json("verify", "scratch")["versions"] == ["a", "b"]
    assert railyard.json("replicate", "scratch", "archive", "--all")["moved_bytes"] == 0


def test_a_version_that_comes_back_displaces_no_later_one(railyard: Railyard) -> None:
    save_steps(railyard, "scratch", "a", "b")
    railyard("replicate", "scratch", "archive", "--all")
    railyard("cont", "set", "scratch", "--keep=1")
    railyard("prune", "scratch", "--name=a")
    assert "--keep" in railyard.fails(Exit.CONFLICT, "replicate", "archive", "scratch", "--name=a")
    railyard("cont", "set", "scratch", "--keep=2")
    railyard("replicate", "archive", "scratch", "--name=a")
    assert railyard.version_names("scratch") == ["a", "b"]


def mirror(railyard: Railyard, *boxes: str) -> int:
    """Copies all versions from each container to the next. Returns the bytes that moved."""
    return sum(railyard.json("replicate", source, copy, "--all")["moved_bytes"]
               for source, copy in zip(boxes, boxes[1:]))


def test_a_version_that_comes_back_by_two_hops_displaces_no_later_one(railyard: Railyard) -> None:
    save_steps(railyard, "scratch", "a", "b")
    mirror(railyard, "scratch", "archive", "tape")
    assert mirror(railyard, "scratch", "archive", "tape", "scratch", "tape", "archive") == 0
    for box in ("scratch", "archive"):
        railyard("cont", "set", box, "--keep=1")
        railyard("prune", box, "--name=a")
        assert mirror(railyard, "tape", box) == 0
        assert "--keep" in railyard.fails(Exit.CONFLICT, "replicate", "tape", box, "--name=a")
        assert railyard.version_names(box) == ["b"]


def test_a_mended_copy_is_not_copied_on_again(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "scratch", "a")
    mirror(railyard, "scratch", "archive", "tape")
    (tmp_path / "archive/a/state").unlink()
    assert mirror(railyard, "scratch", "archive") > 0
    assert mirror(railyard, "archive", "tape") == 0


def test_copies_of_copies_keep_their_order_among_others(railyard: Railyard) -> None:
    save_steps(railyard, "scratch", "a")
    mirror(railyard, "scratch", "archive")
    save_steps(railyard, "archive", "own")
    for name in ("own", "a"):
        railyard("replicate", "archive", "tape", f"--name={name}")
    assert railyard.version_names("tape") == ["a", "own"]


def test_an_unfinished_copy_back_puts_no_other_above_later_versions(
        railyard: Railyard, s3: Place, gateway: Gateway) -> None:
    box = s3 / "box"
    save_steps(railyard, box, "a", "b")
    railyard("replicate", box, "archive", "--name=a")
    railyard("replicate", box, "tape", "--name=a", "--pack")
    railyard("prune", box, "--name=a")
    gateway.hang(is_upload)
    elsewhere = railyard.via(gateway).without_hedging().with_env(RAILYARD_NODE="elsewhere")
    killed = elsewhere.start("replicate", "archive", box)
    killed.wait_until(lambda: gateway.requests(is_upload))
    killed.process.kill()
    killed.finish(None)
    gateway.reset()
    railyard("replicate", "tape", box)
    assert railyard.version_names(box) == ["a", "b"]


def test_a_mended_dataset_keeps_the_applications_paths(railyard: Railyard, job: Job,
                                                       states: States) -> None:
    job.succeed(states.write("ckpt.1"))
    railyard("replicate", job.prefix, "archive")
    for _ in range(2):
        next(job.prefix.glob(".railyard/data/*/files/ckpt.1/state-0")).unlink()
        railyard("replicate", "archive", job.prefix)
        [folder] = job.prefix.glob(".railyard/data/*/files/ckpt.1")
        for rank in range(4):
            named = job.prefix / f"ckpt.1/state-{rank}"
            assert named.samefile(folder / named.name)
            assert named.read_bytes() == states.content("ckpt.1", rank)
    job.wipe("abcd")
    restarts_from(job, states, "ckpt.1")


def test_an_old_version_does_not_give_way_to_a_purged_one(railyard: Railyard,
                                                          tmp_path: Path) -> None:
    save_steps(railyard, "scratch", "a", "b")
    railyard("replicate", "scratch", "archive", "--all")
    railyard("cont", "set", "archive", "--keep=1")
    (tmp_path / "archive/b/state").unlink()
    railyard("replicate", "scratch", "archive", "--name=a")
    assert railyard("cat", "archive/state", "--name=a").text == "a"


def test_it_resumes(railyard: Railyard, s3: Place, gateway: Gateway, larger: Path,
                    out: Path) -> None:
    railyard("save", larger, "scratch")
    gateway.hang(is_upload, after=12)
    job = railyard.via(gateway).without_hedging().start("replicate", "scratch", s3 / "box")
    job.wait_until(lambda: receipts(s3))
    job.process.kill()
    job.finish(None)
    assert railyard.version_names(s3 / "box") == []
    assert railyard.json("replicate", "scratch", s3 / "box")["skipped_bytes"] > 0
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(larger)


def test_a_crew_shares_the_work(railyard: Railyard, store: Place, large: Path, out: Path) -> None:
    save_steps(railyard, "scratch", "small")
    railyard("save", large, "scratch", "--name=large")
    reports = Crew(railyard, "replicate", "scratch", store / "box", "--all").succeeds()
    assert moved(reports) < 2 * totals(large)[1]
    assert railyard.version_names(store / "box") == ["small", "large"]
    railyard("restore", store / "box", out)
    assert contents(out) == contents(large)


def test_each_node_gets_its_own_files_from_a_replica(railyard: Railyard, tmp_path: Path) -> None:
    def by_node(words: str) -> None:
        crew = Crew(railyard, size=2, ranks=[])
        for rank in range(2):
            crew.start(rank, railyard, *words.format(rank).split(), "--node-local")
        crew.succeeds()

    for rank in range(2):
        make_tree(tmp_path / f"node{rank}", {f"state-{rank}": b"own", "common": b"both"})
    by_node("save node{} scratch")
    railyard("replicate", "scratch", "archive")
    by_node("restore archive out{}")
    for rank in range(2):
        assert contents(tmp_path / f"out{rank}") == contents(tmp_path / f"node{rank}")


def test_a_job_restarts_from_a_replica(railyard: Railyard, store: Place, job: Job,
                                       states: States) -> None:
    job.with_env(RAILYARD_CONTAINER=str(job.prefix / "scratch")).succeed(states.write("ckpt.1"))
    railyard("replicate", job.prefix / "scratch", store / "box")
    railyard("cont", "destroy", job.prefix / "scratch")
    job.wipe("abcd")
    restarts_from(job.with_env(RAILYARD_CONTAINER=store / "box"), states, "ckpt.1")


def test_a_job_does_not_start_over_beside_a_snapshot(railyard: Railyard, job: Job,
                                                     states: States) -> None:
    scratch, box = job.prefix / "scratch", job.prefix / "box"
    job.with_env(RAILYARD_CONTAINER=str(scratch)).succeed(states.write("ckpt.1"))
    railyard("snapshot", scratch, "--name=best")
    railyard("replicate", scratch, box, "--name=best")
    job.wipe("abcd")
    assert "rollback" in str(job.with_env(RAILYARD_CONTAINER=str(box)).run("init have").messages)


def test_edits_are_copied_once_a_snapshot_names_them(railyard: Railyard, mount: Mounter) -> None:
    root = make_tree(mount("scratch"), {"notes": b"mine"})
    os.setxattr(root / "notes", "user.kind", b"text")
    assert "snapshot" in railyard.fails(Exit.NOT_FOUND, "replicate", "scratch", "archive")
    railyard("snapshot", "scratch", "--name=notes")
    railyard("replicate", "scratch", "archive", "--name=notes")
    copy = mount("archive") / "notes"
    assert (copy.read_bytes(), os.getxattr(copy, "user.kind")) == (b"mine", b"text")


def test_mistakes_make_nothing(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "scratch", "a")
    railyard.fails(Exit.NOT_FOUND, "replicate", "nowhere", "archive")
    railyard.fails(Exit.NOT_FOUND, "replicate", "scratch", "archive", "--name=b")
    railyard.fails(Exit.INVALID, "replicate", "scratch", "archive", "--name=a", "--all")
    railyard.fails(Exit.INVALID, "replicate", "scratch", "scratch")
    assert not (tmp_path / "archive").exists()
