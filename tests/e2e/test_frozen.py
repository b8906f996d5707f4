"""What earlier builds stored is read whole. A failure here means that users would lose data."""

import hashlib
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

from harness.command import Railyard
from harness.crew import traced
from harness.python import Python
from harness.scavenging import ALL_COME, stop_waiting
from harness.trees import MIB, contents, make_tree, snapshot
from lab.job import Job
from lab.states import States

ARCHIVES = ["format-1.tar.xz", "format-2.tar.xz"]
# The pool's targets have been unpacked in a new place.
MOVES = [f"--{flag}{number}" for number in "1234" for flag in ("replace-target=", "with=t")]
only_format_1 = pytest.mark.parametrize("expected", ARCHIVES[:1], indirect=True)
since_format_2 = pytest.mark.parametrize("expected", ARCHIVES[1:], indirect=True)


@pytest.fixture(params=ARCHIVES)
def expected(request: pytest.FixtureRequest, tmp_path: Path) -> Any:
    """Unpacks the archive."""
    archive = Path(__file__).parents[1] / "fixtures/frozen" / request.param
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "--warning=no-unknown-keyword",
                    "-C", tmp_path], check=True)
    return json.loads((tmp_path / "expected.json").read_text())


def restored(railyard: Railyard, box: str, name: str) -> Path:
    out = Path(railyard.environment["HOME"], f"out-{os.urandom(8).hex()}")
    railyard("restore", box, out, *([f"--name={name}"] if name else []))
    return out


def expect_whole(railyard: Railyard, box: str, versions: dict[str, Any]) -> None:
    """The version with no name is the edited tree, whose times are not known."""
    for name, wanted in versions.items():
        found = (snapshot if name else contents)(restored(railyard, box, name))
        assert json.loads(json.dumps(found)) == wanted, (box, name)


def test_containers_of_every_class_are_read_and_go_on(railyard: Railyard, expected: Any,
                                                      small: Path, tmp_path: Path) -> None:
    assert railyard.json("verify", "pool/s1", "--repair", *MOVES)["repaired_count"] == 0
    for box, versions in expected["containers"].items():
        railyard("verify", box)
        assert railyard.json("cont", "list-attrs", box) == expected["attributes"]
        expect_whole(railyard, box, versions)

    for target, boxes in {"t1": ["rp", "xor", "packed"], "t2": ["rs"]}.items():
        shutil.rmtree(tmp_path / target)
        for box in (f"pool/{label}" for label in boxes):
            expect_whole(railyard, box, expected["containers"][box])

    railyard("save", small, "alone")
    railyard("prune", "alone", "--keep=1")
    expect_whole(railyard, "alone",
                 {"naïve snapshot": expected["containers"]["alone"]["naïve snapshot"]})


@only_format_1
def test_containers_of_every_class_take_new_versions_and_keep_their_data(
        railyard: Railyard, expected: Any, small: Path, tmp_path: Path) -> None:
    def data() -> dict[Path, tuple[int, int]]:
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns)
                for top in ("alone", "t1", "t2", "t3", "t4") for path in (tmp_path / top).rglob("*")
                if path.is_file() and ("/objects/" in str(path) or "/.railyard" not in str(path))}

    before = data()
    railyard("verify", "pool/s1", "--repair", *MOVES)
    for box, versions in expected["containers"].items():
        railyard("save", small, box, "--name=new", "--incremental")
        [edited] = (each["name"] for each in railyard.json("versions", box)
                    if each["kind"] == "edit")
        railyard("prune", box, "--keep=2")
        railyard("verify", box, "--repair")
        expect_whole(railyard, box, {name: tree for name, tree in versions.items() if name})
        assert contents(restored(railyard, box, edited)) == versions[""]
        assert contents(restored(railyard, box, "")) == {**versions[""], **contents(small)}
    assert before.items() <= data().items()


@pytest.mark.parametrize("call",
                         ["renameat", "renameat2", "rename", "fsync", "mkdirat", "unlinkat"])
def test_a_kill_at_any_step_of_the_first_write_harms_nothing(
        railyard: Railyard, expected: Any, tmp_path: Path, call: str) -> None:
    versions = expected["containers"]["alone"]
    source = make_tree(tmp_path / "source", {"new": b"new"})
    for count in itertools.count(1):
        box = f"copy-{count}"
        subprocess.run(["cp", "-a", tmp_path / "alone", tmp_path / box], check=True)
        killed = traced(railyard, "/dev/null", "-e", f"trace={call}", "-e",
                        f"inject={call}:signal=SIGKILL:when={count}")(
            "save", source, box, "--name=new", code=None).code != 0
        railyard("verify", box)
        railyard("save", source, box, "--name=new")
        assert contents(restored(railyard, box, "")) == {**versions[""], **contents(source)}
        expect_whole(railyard, box, {"step~2": versions["step~2"]})
        if not killed:
            break


@only_format_1
def test_the_first_record_of_format_2_stays_to_stop_older_builds(
        railyard: Railyard, expected: Any, python: Python, tmp_path: Path) -> None:
    log = tmp_path / "alone/.railyard/log"
    old = sorted(log.iterdir())
    python("""
        for count in range(300):
            with railyard.open("alone", "count", "w") as file:
                file.write(str(count))
    """)
    now = sorted(log.iterdir())
    assert now[:len(old)] == old and len(now) < len(old) + 200
    assert int(now[len(old)].name) == int(old[-1].name) + 1
    assert (now[len(old)] / "record").read_bytes().startswith(b'{"format":2}\n')


@since_format_2
def test_edits_outlive_a_new_version_in_every_class(railyard: Railyard, expected: Any,
                                                    small: Path) -> None:
    railyard("verify", "pool/s1", "--repair", *MOVES)
    for box, versions in expected["containers"].items():
        railyard("save", small, box, "--name=new", "--incremental")
        railyard("prune", box, "--keep=1")
        railyard("verify", box)
        assert contents(restored(railyard, box, "")) == {**versions[""], **contents(small)}


@since_format_2
@pytest.mark.parametrize("box", ["series", "replica"])
def test_versions_that_share_blocks_are_read_and_share_on(railyard: Railyard, expected: Any,
                                                          box: str) -> None:
    expect_whole(railyard, box, expected["series"])
    source = restored(railyard, box, "step-2")
    assert railyard.json("save", source, box, "--name=same", "--incremental")["moved_bytes"] < MIB
    railyard("prune", box, "--keep=1")
    expect_whole(railyard, box, {"same": expected["series"]["step-2"]})


@since_format_2
def test_a_trimmed_log_is_read_and_goes_on(railyard: Railyard, expected: Any,
                                           tmp_path: Path) -> None:
    numbers = [int(each.name) for each in (tmp_path / "edited/.railyard/log").iterdir()]
    assert len(numbers) < max(numbers)
    expect_whole(railyard, "edited", {"": expected["edited"]})
    railyard("snapshot", "edited", "--name=now")
    railyard("prune", "edited", "--keep=1")
    assert contents(restored(railyard, "edited", "now")) == expected["edited"]


@since_format_2
def test_hard_links_and_attributes_are_restored(railyard: Railyard, expected: Any,
                                                tmp_path: Path) -> None:
    railyard("restore", "-a", "archive", "out")
    assert (tmp_path / "out/first").samefile(tmp_path / "out/second")
    assert os.getxattr(tmp_path / "out/second", "user.note") == b"kept\0whole"


@since_format_2
def test_a_job_restarts_from_a_flushed_checkpoint(job: Job, expected: Any, tmp_path: Path) -> None:
    states = States(tmp_path, (9001, 0, 20_000, 17))
    job.with_env(RAILYARD_CONTAINER=str(tmp_path / "flushed")).succeed(states.restart())
    assert states.came_back("one")


def test_a_jobs_output_is_read(railyard: Railyard, expected: Any) -> None:
    assert [(each["name"], each["kind"]) for each in railyard.json("versions", "job")] == [
        ("one", "output")]
    railyard("verify", "job")
    assert contents(restored(railyard, "job", "one")) == expected["dataset"]


@pytest.mark.parametrize("scheme, survivors", [("XOR", "bcd"), ("RS", "bd")])
def test_a_cache_is_scavenged_from_its_parity(railyard: Railyard, expected: Any, tmp_path: Path,
                                              scheme: str, survivors: str) -> None:
    box, caches = str(tmp_path / "box"), tmp_path / scheme / "caches"
    for node in survivors:
        # A cache's folders are named after its user and its container.
        (home,) = (caches / node).iterdir()
        (datasets,) = set(home.iterdir()) - {home / "id", home / "containers"}
        datasets.rename(home / hashlib.sha256(box.encode()).hexdigest()[:16])
        home.rename(home.with_name(f"railyard-{os.geteuid()}"))
    stop_waiting(railyard, caches / survivors[0], box)
    workers = [railyard.with_env(RAILYARD_NODE=node).start(
        "scavenge", caches / node, box, ALL_COME) for node in survivors]
    results = [worker.finish() for worker in workers]
    assert any("rebuilt from parity" in result.text for result in results)
    assert contents(restored(railyard, box, "one")) == expected["dataset"]
