"""cp --delete, and all that it must not remove."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.crew import Crew, on_reading
from harness.gateway import Forward, Gateway
from harness.messages import Reply, Request, is_listing, is_upload
from harness.needs import need_namespaces
from harness.places import Folder, Place, Prefix
from harness.trees import contents, make_tree, snapshot

MIRROR = ["cp", "-r", "--delete"]
COPIED = ["meta/config", "weights"]


def test_what_the_source_lacks_goes(railyard: Railyard, store: Place, small: Path) -> None:
    store.fill(dict.fromkeys(["to/a", "to/meta/old", "to/meta.x", "to/z/y/x", "to2"], b"1"))
    assert railyard.json(*MIRROR, small, store / "to")["deleted"] == 4
    assert store.paths() == ["to/meta/config", "to/weights", "to2"]


def test_folders_end_as_their_sources(unprivileged: Railyard, small: Path, out: Path) -> None:
    make_tree(small, {"meta/old": b"1", "meta/sealed/old": b"2"})
    (small / "meta/sealed").chmod(0o555)
    (small / "meta").chmod(0o555)
    unprivileged("cp", "-r", small, out)
    subprocess.run("chmod -R u+w meta; rm -r meta/old meta/sealed; chmod u-w meta", shell=True,
                   cwd=small, check=True)
    unprivileged(*MIRROR, small, out)
    assert snapshot(out) == snapshot(small)


def test_several_sources_clear_only_their_own_copies(railyard: Railyard, store: Place,
                                                     small: Path) -> None:
    store.fill({"meta/old": b"1", "meta.x": b"2", "other/file": b"3"})
    railyard(*MIRROR, small / "meta", small / "weights", store / "")
    assert store.paths() == ["meta.x", "meta/config", "other/file", "weights"]


def test_what_the_filter_does_not_choose_stays(railyard: Railyard, store: Place,
                                               small: Path) -> None:
    kept = ["cache/config", "gone/deep/x.log", "notes"]
    store.fill(dict.fromkeys([*kept, "gone/config"], b"1"))
    railyard(*MIRROR, small, store / "", "--exclude=cache", "--exclude=*.log", "--include=config",
             "--include=gone")
    assert store.paths() == sorted([*kept, "meta/config"])


def test_markers_stay_while_their_folders_do(railyard: Railyard, ceph: Prefix) -> None:
    source = {"empty/": b"", "full/file": b"1"}
    ceph.fill({f"from/{key}": content for key, content in source.items()})
    ceph.fill(dict.fromkeys(["to/empty/", "to/full/", "to/gone/", "to/gone/file"], b""))
    railyard(*MIRROR, ceph / "from", ceph / "to")
    assert ceph.paths("to/") == ["to/empty/", "to/full/", "to/full/file"]


def test_a_crew_deletes(railyard: Railyard, s3: Prefix, small: Path) -> None:
    s3.write("old", b"1")
    reports = Crew(railyard, *MIRROR, small, s3 / "", size=2).succeeds()
    assert sum(report["deleted"] for report in reports) == 1 and s3.paths() == COPIED


@pytest.mark.parametrize("victim", ["small/meta", "small/weights", "out/private"])
def test_nothing_goes_after_a_refusal(unprivileged: Railyard, small: Path, out: Path,
                                      victim: str) -> None:
    make_tree(out, {"a": b"1", "meta/old": b"2", "private/file": b"3"})
    (out.parent / victim).chmod(0)
    message = unprivileged.fails(Exit.DENIED, *MIRROR, small, out)
    assert victim in message and "nothing deleted" in message
    (out.parent / victim).chmod(0o700)
    assert {"a", "meta/old", "private/file"} < set(Folder(out).paths())


def test_nothing_goes_after_a_read_error(railyard: Railyard, small: Path, out: Path) -> None:
    make_tree(out, {"a": b"1"})
    on_reading(railyard, small / "weights", "error=EIO").fails(Exit.FAILED, *MIRROR, small, out)
    assert Folder(out).paths() == ["a", "meta/config"]


def test_nothing_goes_if_a_copied_file_is_listed_under_another_name(
        railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path) -> None:
    def fold_case(request: Request, forward: Forward) -> Reply:
        reply = forward(request)
        return replace(reply, body=re.sub(rb"weights</Key>", rb"Weights</Key>", reply.body))
    s3.write("a", b"1")
    gateway.inject(fold_case, when=is_listing)
    assert "weights" in railyard.via(gateway).fails(Exit.CONFLICT, *MIRROR, small, s3 / "")
    assert s3.paths() == ["a", *COPIED]


def test_a_file_that_comes_to_the_source_meanwhile_keeps_its_copy(
        railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path) -> None:
    s3.write("late", b"1")
    gateway.inject(faults.meanwhile((small / "late").touch), when=is_upload)
    railyard.via(gateway)(*MIRROR, small, s3 / "")
    assert s3.paths() == ["late", *COPIED]


def test_what_cannot_be_copied_keeps_its_copy(railyard: Railyard, s3: Prefix, small: Path) -> None:
    (small / "data").symlink_to("/no/such/mount")
    os.mkfifo(small / "fifo")
    s3.fill({"data/deep/file": b"1", "fifo": b"2"})
    railyard(*MIRROR, small, s3 / "")
    assert s3.paths() == ["data/deep/file", "fifo", *COPIED]


def test_a_missing_or_empty_source_deletes_nothing(railyard: Railyard, store: Place,
                                                   tmp_path: Path) -> None:
    store.write("to/file", b"1")
    railyard.fails(Exit.NOT_FOUND, *MIRROR, store / "absent", store / "to")
    (tmp_path / "unmounted/inner").mkdir(parents=True)
    assert "railyard rm" in railyard.fails(Exit.INVALID, *MIRROR, "unmounted", store / "to")
    assert store.paths() == ["to/file"]


def test_a_source_in_the_destination_is_refused(railyard: Railyard, store: Place) -> None:
    store.fill({"top/in/file": b"1", "top/other": b"2"})
    assert "lies in" in railyard.fails(Exit.INVALID, *MIRROR, store / "top/in/", store / "top")
    assert store.paths() == ["top/in/file", "top/other"]


def test_likely_mistakes_are_refused(railyard: Railyard, s3: Prefix, small: Path,
                                     out: Path) -> None:
    before = contents(make_tree(out, {"small/weights": b"as rsync left it", "other": b"1"}))
    (out.parent / "link").symlink_to(out / "small")
    for words, said in [([small, out], "end the source in a slash"),
                        (["link", out], "lies in"),
                        ([f"{small}/", out, f"--exclude={out}/other"], "write ./other"),
                        ([small / "weights", out], "folders"),
                        ([small, s3 / "/"], "doubled slash")]:
        assert said in railyard.fails(Exit.INVALID, *MIRROR, *words)
    assert contents(out) == before


def test_an_exclusion_that_would_miss_is_refused(railyard: Railyard, small: Path,
                                                 out: Path) -> None:
    before = contents(make_tree(out, {"meta/mine": b"1"}))
    (out.parent / "link").symlink_to(out)
    for glob in ["out/meta", "./out/meta", "small/meta", f"{out.parent}/link/meta"]:
        message = railyard.fails(Exit.INVALID, *MIRROR, small, out, "--exclude", glob)
        assert "write ./meta" in message
    # The second is what `--exclude $UNSET --dry-run` leaves.
    for glob in ["~/out/meta", "--dry-run"]:
        assert glob in railyard.fails(Exit.INVALID, *MIRROR, small, out, "--exclude", glob)
    several = [*MIRROR, small / "meta", small / "weights", out]
    assert "./meta/mine" in railyard.fails(Exit.INVALID, *several, f"--exclude={out}/meta/mine")
    assert contents(out) == before
    railyard(*several, "--exclude=meta/mine", "--exclude=/out/meta")
    assert Folder(out).paths() == ["meta/config", "meta/mine", "weights"]


def test_two_stars_may_stand_for_no_folder(railyard: Railyard, small: Path, out: Path) -> None:
    kept = [".git/HEAD", "a/.git/HEAD", "logs/1/x.txt", "logs/x.txt"]
    make_tree(out, dict.fromkeys([*kept, "a/logs/x.txt"], b"1"))
    railyard(*MIRROR, small, out, "--exclude=**/.git", "--exclude=logs/**/*.txt")
    assert Folder(out).paths() == [*kept, *COPIED]


def test_links_go_and_what_they_point_to_stays(railyard: Railyard, small: Path, out: Path,
                                               tmp_path: Path) -> None:
    elsewhere = make_tree(tmp_path / "elsewhere", {"file": b"1"})
    make_tree(out, {"old/data/file": b"the only copy", "old/extra": b"2"})
    (out / "link").symlink_to(elsewhere)
    (small / "data").symlink_to(out / "old/data")
    assert "old/data" in railyard(*MIRROR, small, out).stderr
    assert (small / "data/file").exists() and (elsewhere / "file").exists()
    assert sorted(contents(out)) == ["data", "meta", "meta/config", "old", "old/data",
                                     "old/data/file", "weights"]


@pytest.mark.parametrize("box", ["to", "to/old/box"])
def test_a_container_stays_whole(railyard: Railyard, store: Place, small: Path, box: str) -> None:
    railyard("save", small, store / box, "--name=+first")
    before = store.paths()
    result = railyard(*MIRROR, small, store / "to", "--exclude=.*")
    assert "is a container" in result.stderr
    assert store.paths() == sorted([*before, "to/meta/config", "to/weights"])


def test_a_pool_and_bookkeeping_stay(railyard: Railyard, small: Path, out: Path) -> None:
    make_tree(out, {".railyard-0123456789abcdef/receipts/0-0": b"of another copy"})
    railyard("pool", "create", out / "pool", f"--target={out}/t1", f"--target={out}/t2")
    railyard("save", small, out / "pool/box", "--oclass=RP_2")
    before = Folder(out).paths()
    assert railyard.json(*MIRROR, small, out)["deleted"] == 0
    assert Folder(out).paths() == sorted([*before, *COPIED])


def test_other_mounts_lose_nothing(railyard: Railyard, small: Path, out: Path,
                                   tmp_path: Path) -> None:
    need_namespaces()

    def bound(folder: Path, point: Path) -> Railyard:
        point.mkdir()
        return railyard.under("unshare", "--mount", "sh", "-c",
                              f'mount --bind {folder} {point} && exec "$@"', "sh")
    other = make_tree(tmp_path / "other", {"file": b"1"})
    make_tree(out, {"inner/file": b"2"})
    aliased = bound(out / "inner", tmp_path / "alias")
    assert "lies in" in aliased.fails(Exit.INVALID, *MIRROR, "alias", out)
    assert (out / "inner/file").exists()
    assert "mount point" in bound(other, out / "mnt")(*MIRROR, small, out).stderr
    assert (other / "file").exists() and not (out / "inner").exists()


def test_all_that_a_link_needs_stays_even_if_the_link_is_excluded(railyard: Railyard, small: Path,
                                                                  out: Path) -> None:
    make_tree(out, {"runs/7/file": b"the only copy", "extra": b"1"})
    (out / "latest").symlink_to("runs/7")
    (small / "input").symlink_to("../out/latest/file")
    assert railyard.json(*MIRROR, small, out, "--exclude=input")["deleted"] == 1
    assert (small / "input").read_bytes() == b"the only copy"


def test_nothing_goes_if_the_source_links_to_the_destination(railyard: Railyard, small: Path,
                                                             out: Path) -> None:
    make_tree(out, {"checkpoint": b"the only copy"})
    (small / "results").symlink_to(out)
    assert "--exclude the link" in railyard(*MIRROR, small, out, code=Exit.INVALID).message
    assert (small / "results/checkpoint").exists()
    assert railyard.json(*MIRROR, small, out, "--exclude=results")["deleted"] == 1


def test_half_a_restore_is_not_mirrored(railyard: Railyard, small: Path, out: Path) -> None:
    make_tree(out, {"shard": b"1"})
    make_tree(small, {"RAILYARD-RESTORE-INCOMPLETE-0": b""})
    railyard(*MIRROR, small, out, code=Exit.CONFLICT)
    assert (out / "shard").exists()
