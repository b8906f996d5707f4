"""restore --if-exists reports nothing only if there has never been anything."""

import shutil
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.crew import Crew
from harness.needs import need_namespaces
from harness.places import Place
from harness.trees import contents, make_tree

AFRESH = ("--if-exists", "--start-afresh")


def starts_from_nothing(railyard: Railyard, container: str, *flags: str) -> bool:
    return railyard.json("restore", container, "out", "--if-exists", *flags)["version"] is None


def test_a_sound_log_that_never_held_a_version(railyard: Railyard, store: Place) -> None:
    assert starts_from_nothing(railyard, store / "box")
    store.write("box/input", b"the user's own")
    railyard("cont", "create", store / "box")
    assert starts_from_nothing(railyard, store / "box")
    assert starts_from_nothing(railyard, store / "box", "--name=step-1")


def test_a_file_system_that_is_not_mounted(railyard: Railyard, tmp_path: Path) -> None:
    (tmp_path / "mount point").mkdir()
    message = railyard.fails(Exit.NOT_FOUND, "restore", "mount point/alice/run", "out", *AFRESH)
    assert "mount point/alice is missing" in message


def test_a_crew_does_not_make_the_missing_parent(railyard: Railyard, tmp_path: Path) -> None:
    Crew(railyard, "restore", "lustre/alice/run", "lustre/alice/restart", *AFRESH).fails(
        Exit.NOT_FOUND)
    assert not (tmp_path / "lustre").exists()


def test_a_crew_may_restore_into_the_place_of_its_container(railyard: Railyard) -> None:
    for _ in range(2):
        reports = Crew(railyard, "restore", "run", "run/restart", "--if-exists").succeeds()
        assert reports[0]["version"] is None


def test_a_link_into_a_file_system_that_is_not_mounted(railyard: Railyard, tmp_path: Path) -> None:
    (tmp_path / "run").symlink_to("lustre/alice/run")
    assert "lustre/alice" in railyard.fails(Exit.NOT_FOUND, "restore", "run", "out", *AFRESH)


def test_a_container_right_below_an_empty_mount_point(railyard: Railyard, tmp_path: Path) -> None:
    need_namespaces()
    make_tree(tmp_path / "lustre", {})
    (tmp_path / "fstab").write_text(f"server:/scratch {tmp_path}/lustre/ lustre defaults 0 0\n")

    def node(setup: str) -> Railyard:
        script = f'mount --bind fstab /etc/fstab && {setup} && exec "$@"'
        return railyard.under("unshare", "--mount", "sh", "-c", script, "sh")
    assert "not mounted" in node("true").fails(Exit.NOT_FOUND, "restore", "lustre/run", "out",
                                               *AFRESH)
    assert starts_from_nothing(node("mount -t tmpfs none lustre"), "lustre/run")


def test_a_log_that_has_gone_back_may_have_lost_the_only_version(railyard: Railyard, small: Path,
                                                                 tmp_path: Path) -> None:
    railyard("save", small, "box")
    shutil.rmtree(max((tmp_path / "box/.railyard/log").iterdir()))
    assert railyard.json("verify", "box", "--repair")["versions"] == []
    railyard.fails(Exit.NOT_FOUND, "restore", "box", "out", "--if-exists")
    assert starts_from_nothing(railyard, "box", "--start-afresh")


@pytest.mark.parametrize("gone", [".railyard/log/", ".railyard/",
                                  "v/ .railyard/log/ .railyard/data/"])
def test_the_remains_of_a_container(railyard: Railyard, store: Place, small: Path,
                                    gone: str) -> None:
    railyard("save", small, store / "box", "--name=v")
    for folder in gone.split():
        for path in store.paths(f"box/{folder}"):
            store.delete(path)
    assert "box" in railyard.fails(Exit.DAMAGED, "restore", store / "box", "out", *AFRESH)


def test_a_name_that_is_missing_among_others(railyard: Railyard, small: Path) -> None:
    railyard("save", small, "box", "--name=latest")
    assert "lastest" in railyard.fails(Exit.NOT_FOUND, "restore", "box", "out", "--name=lastest",
                                       *AFRESH)


def test_a_container_whose_versions_have_all_been_removed(railyard: Railyard, small: Path) -> None:
    railyard("save", small, "box", "--name=v")
    railyard("prune", "box", "--name=v")
    assert "--start-afresh" in railyard.fails(Exit.NOT_FOUND, "restore", "box", "out",
                                              "--if-exists")
    assert starts_from_nothing(railyard, "box", "--start-afresh")
    railyard("cont", "destroy", "box")
    assert starts_from_nothing(railyard, "box")


def test_a_target_that_is_away_is_an_outage(railyard: Railyard, small: Path,
                                            tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target=t1")
    railyard("save", small, "pool/box")
    (tmp_path / "t1").rename(tmp_path / "away")
    for container in ("pool/box", "pool/new"):
        assert "t1" in railyard.fails(Exit.UNAVAILABLE, "restore", container, "out", *AFRESH)


def test_start_afresh_acts_only_when_no_version_is_usable(railyard: Railyard, tmp_path: Path,
                                                          out: Path) -> None:
    railyard("cont", "create", "box", "--keep=2")

    def save(step: int) -> None:
        railyard("save", make_tree(tmp_path / "state", {"a": b"%d" % step, "b": b"b"}), "box",
                 f"--name={step}")
    save(1)
    save(2)
    assert railyard.json("restore", "box", out, *AFRESH)["version"] == "2"
    shutil.rmtree(out)

    (tmp_path / "box/2/b").unlink()
    assert "'1' is whole" in railyard("restore", "box", out, *AFRESH, code=Exit.DAMAGED).stderr
    Crew(railyard, "restore", "box", out, *AFRESH, size=2).fails(Exit.DAMAGED)
    shutil.rmtree(out)

    (tmp_path / "box/1/b").unlink()
    railyard.fails(Exit.DAMAGED, "restore", "box", out, "--if-exists")
    railyard.fails(Exit.DAMAGED, "restore", "box", out, "--start-afresh")
    assert starts_from_nothing(railyard, "box", "--start-afresh") and contents(out) == {}
    assert Crew(railyard, "restore", "box", out, *AFRESH, size=2).succeeds()[0]["version"] is None

    for step in (3, 4, 5):
        save(step)
    assert railyard.version_names("box") == ["1", "2", "4", "5"]
