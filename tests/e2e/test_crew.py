"""Workers share one transfer, with nothing in common but its source and its destination."""

import re
from collections import Counter
from pathlib import Path

import pytest

from harness.axl import OPEN_MPI, open_uploads
from harness.command import PATIENCE_S, Exit, Railyard
from harness.crew import Crew, held_at, litter, log_records, moved, on_reading, receipts, traced
from harness.gateway import Gateway
from harness.messages import is_data, is_listing
from harness.places import Folder, Place, Prefix
from harness.trees import MIB, contents, make_awkward_tree, make_tree, noise, snapshot, totals


def test_a_tree_makes_the_round_trip(railyard: Railyard, store: Place, tmp_path: Path,
                                     out: Path) -> None:
    source = make_awkward_tree(tmp_path / "source")
    saved = Crew(railyard, "save", source, store / "box", "--name", "v1").succeeds()
    assert {(report["files"], report["bytes"]) for report in saved} == {totals(source)}
    assert railyard.version_names(store / "box") == ["v1"]
    assert litter(store) == []

    restored = Crew(railyard, "restore", store / "box", out).succeeds()
    assert restored[0]["version"] == "v1"
    assert snapshot(out) == snapshot(source)
    assert min(moved(saved), moved(restored)) >= totals(source)[1]


def test_a_large_file_is_split_into_parts(railyard: Railyard, each_s3: Prefix,
                                          gateways: list[Gateway], large: Path, out: Path) -> None:
    def two_have_a_part() -> bool:
        return sum(bool(gateway.requests(is_data)) for gateway in gateways) > 1

    own_gateways = {rank: railyard.via(gateway).without_timeout()
                    for rank, gateway in enumerate(gateways)}
    for words in ((large / "weights", each_s3 / "weights"), (each_s3 / "weights", out)):
        for gateway in gateways:
            gateway.hold(is_data, until=two_have_a_part)
        Crew(railyard, "cp", *words, size=4, odd=own_gateways).succeeds()
        assert sum(bool(gateway.served(is_data)) for gateway in gateways) > 1
        for gateway in gateways:
            gateway.reset()
    assert out.read_bytes() == (large / "weights").read_bytes()
    assert each_s3.paths() == ["weights"] and open_uploads(each_s3) == 0
    assert list(out.parent.glob(".railyard*")) == []


def test_a_large_file_is_split_into_ranges(railyard: Railyard, large: Path, out: Path) -> None:
    make_tree(out, {"weights": bytes(50 * MIB)})
    crew = Crew(railyard, "cp", "-r", large, out, odd={0: held_at(railyard, large / "weights")},
                ranks=[0, 1])
    crew.jobs[0].wait_until(lambda: receipts(Folder(out)) or crew.jobs[1].process.poll() == 0)
    crew.release()
    reports = crew.succeeds()
    assert snapshot(out) == snapshot(large)
    assert moved(reports[1:]) > 0 and moved(reports) >= totals(large)[1]
    assert moved(Crew(railyard, "cp", "-r", large, out).succeeds()) == 0
    assert snapshot(out) == snapshot(large)


def test_one_worker_reads_the_folders_and_none_makes_one_that_is_there(
        railyard: Railyard, tmp_path: Path, out: Path) -> None:
    files = {f"d{i % 3}/e{i % 7}/{i}": b"x" for i in range(300)}
    source = make_tree(tmp_path / "source", files)
    copy = ("cp", "-r", str(source), str(out))
    crew = Crew(held_at(railyard, *(source / name for name in files)), *copy, ranks=[0])
    crew.wait_for_the_plan(Folder(out))
    there = {str(path) for pattern in ("d?", "d?/e?") for path in out.glob(pattern)}
    options = ("--seccomp-bpf", "-y", "-e", "trace=mkdir,mkdirat,getdents64,renameat,renameat2")
    for rank in (1, 2):
        crew.start(rank, traced(railyard, f"trace{rank}", *options), *copy)
    crew.wait_for_members(Folder(out))
    crew.kill(0)
    crew.succeeds()
    assert snapshot(out) == snapshot(source)

    trace = "".join(path.read_text() for path in tmp_path.glob("trace?"))
    assert len(re.findall(rf"renameat2?\(\d+<{out}/d", trace)) >= 300
    made = Counter(map("/".join, re.findall(rf'mkdirat\(\d+<({out}[^>]*)>, "([de]\d)"', trace)))
    assert there and made and not there & made.keys()
    assert max(made.values()) <= 2  # Once for each worker.
    assert not re.search(rf"getdents64\(\d+<{source}", trace)


def test_only_the_first_worker_lists_a_prefix(railyard: Railyard, s3: Prefix,
                                              gateways: list[Gateway], small: Path,
                                              out: Path) -> None:
    railyard("cp", "-r", small, s3 / "data")
    first, others = gateways[:2]
    copy = ("cp", "-r", s3 / "data", str(out))
    first.hang(is_data)
    crew = Crew(railyard.via(first).without_hedging(), *copy, ranks=[0])
    crew.jobs[0].wait_until(lambda: first.requests(is_data))
    for rank in (1, 2):
        crew.start(rank, railyard.via(others), *copy)
    crew.wait_for_members(Folder(out))
    assert sum("delimiter" not in each.query for each in first.requests(is_listing)) == 1
    crew.kill(0)
    crew.succeeds()
    assert contents(out) == contents(small)
    assert all("delimiter" in each.query for each in others.requests(is_listing))


def test_mpirun_gives_the_ranks(railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path,
                                out: Path) -> None:
    def joined() -> set[str]:
        writes = gateway.requests(lambda request: request.method == "PUT")
        return {rank for each in writes for rank in re.findall(r"/members/(\d+)/", each.path)}

    gateway.hold(is_data, until=lambda: len(joined()) == 3)
    launcher = railyard.via(gateway).without_timeout().with_env(**OPEN_MPI)
    reports = launcher.under("mpirun", "-n", "3")(
        "save", "--collective", "--json", large, s3 / "box").text
    shares = [int(share) for share in re.findall(r'"moved_bytes":(\d+)', reports)]
    assert joined() == {"0", "1", "2"} and len(shares) == 3 and sum(shares) >= totals(large)[1]
    assert railyard.version_names(s3 / "box") == ["save-1"]
    railyard("restore", s3 / "box", out)
    assert snapshot(out) == snapshot(large)


def test_a_rank_needs_a_size(railyard: Railyard, small: Path) -> None:
    save = ("save", "--collective", str(small), "box")
    assert "--size" in railyard.fails(Exit.INVALID, *save, "--rank=1")
    assert "--rank" in railyard.fails(Exit.INVALID, *save, "--size=2")
    assert "size" in railyard.fails(Exit.INVALID, *save, "--rank=2", "--size=2")


def test_nothing_to_move_is_no_obstacle(railyard: Railyard, s3: Prefix, tmp_path: Path,
                                        out: Path) -> None:
    empty = make_tree(tmp_path / "empty", {})
    [report, *_] = Crew(railyard, "restore", s3 / "box", out, "--if-exists").succeeds()
    assert report["version"] is None
    Crew(railyard, "cp", "-r", empty, s3 / "copy").succeeds()
    assert s3.paths() == []
    Crew(railyard, "save", empty, s3 / "box", "--allow-empty").succeeds()
    Crew(railyard, "restore", s3 / "box", out).succeeds()
    assert list(out.iterdir()) == []


def test_absent_and_late_workers_change_nothing(railyard: Railyard, s3: Prefix, medium: Path,
                                                out: Path) -> None:
    railyard("save", medium, s3 / "alone")
    save = ("save", str(medium), s3 / "box", "--name", "v1", "--replace")
    reports = Crew(railyard, *save, ranks=[1, 2]).succeeds()
    assert moved(reports) >= totals(medium)[1]
    [late] = Crew(railyard, *save, ranks=[0]).succeeds()
    assert (late["version"], late["moved_bytes"]) == ("v1", 0)
    assert log_records(s3) == log_records(s3, "alone")
    assert litter(s3) == []
    railyard("restore", s3 / "box", out)
    assert snapshot(out) == snapshot(medium)


def test_a_latecomer_finds_a_crew_that_lacks_its_first_node(
        railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path) -> None:
    save = ("save", str(medium), s3 / "box")
    gateway.hang(when=is_data)
    waiting = railyard.via(gateway).without_hedging()
    crew = Crew(waiting, *save, size=16, ranks=[9])
    crew.jobs[9].wait_until(lambda: gateway.requests(is_data))
    crew.start(11, waiting, *save)
    crew.wait_for_members(s3)
    [transfer] = railyard.json("transfers", s3 / "box")
    assert [worker["rank"] for worker in transfer["workers"]] == [9, 11]


@pytest.mark.parametrize("where", ["s3", "folder"])
def test_an_error_reaches_all_and_spares_the_next_launch(
        railyard: Railyard, s3: Prefix, larger: Path, tmp_path: Path, where: str) -> None:
    place = s3 if where == "s3" else Folder(tmp_path)
    save = ("save", str(larger), place / "box")
    crew = Crew(held_at(railyard, larger / "weights").without_timeout(), *save, ranks=[0, 2])
    crew.wait_for_members(place)
    broken = crew.start(1, on_reading(railyard, larger / "weights", "error=EIO"), *save)
    broken.process.wait(PATIENCE_S)
    crew.release()
    assert re.search("rank 1 on node1: .*weights.*Input/output error", crew.fails(Exit.FAILED))

    assert railyard.version_names(place / "box") == []
    Crew(railyard, *save).succeeds()
    assert litter(place) == []
    assert place.read("box/save-1/weights") == (larger / "weights").read_bytes()


def test_a_taken_name_is_refused_on_all(railyard: Railyard, small: Path, medium: Path) -> None:
    railyard("save", small, "box", "--name", "v1")
    assert "--replace" in Crew(railyard, "save", medium, "box", "--name=v1").fails(Exit.CONFLICT)
    Crew(railyard, "save", medium, "box", "--name=v1", "--replace").succeeds()
    assert railyard.json("versions", "box")[0]["bytes"] == totals(medium)[1]


@pytest.mark.parametrize("command, source", [("restore", "box"), ("cp -r", "box/v1")])
def test_a_worker_without_credentials_stops_a_download(
        railyard: Railyard, s3: Prefix, gateway: Gateway, larger: Path, out: Path, command: str,
        source: str) -> None:
    railyard("save", larger, s3 / "box", "--name", "v1")
    words = (*command.split(), s3 / source, str(out))
    gateway.hang(is_data)
    waiting = railyard.via(gateway).without_timeout()
    crew = Crew(waiting, *words, ranks=[0, 1])
    crew.wait_for_members(Folder(out))
    crew.start(2, waiting.with_env(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None), *words)
    message = crew.fails(Exit.DENIED)
    assert "rank 2" in message and "credentials" in message


def test_workers_that_disagree_are_refused(railyard: Railyard, small: Path, tmp_path: Path) -> None:
    twin = make_tree(tmp_path / "twin", {"weights": noise(300_000, "other"), "meta/config": b"{}"})
    crews = {box: Crew(held_at(railyard, small / "weights"), "save", small, box, ranks=[0, 1])
             for box in ("source", "absent", "mode", "size")}
    for box, crew in crews.items():
        crew.wait_for_members(Folder(tmp_path / box))
    crews["source"].start(2, railyard, "save", twin, "source")
    crews["absent"].start(2, railyard, "save", "nowhere", "absent")
    crews["mode"].start(2, railyard, "save", small, "mode", "--node-local")
    crews["size"].size = 4
    crews["size"].start(2, railyard, "save", small, "size")
    for box, crew in crews.items():
        crew.jobs[2].process.wait(PATIENCE_S)
        crew.release()
        message = crew.fails(Exit.INVALID, Exit.NOT_FOUND)
        assert "disagree" in message or "nowhere" in message
        assert railyard.version_names(box) == []


def test_a_destination_on_one_nodes_disk_is_refused(railyard: Railyard, small: Path) -> None:
    job = railyard.with_env(SLURM_PROCID="1", SLURM_NTASKS="2", SLURM_NNODES="2")
    assert "no other node sees" in job.fails(Exit.INVALID, "save", "--collective", small, "box")
    assert railyard.version_names("box") == []


def test_a_lone_worker_on_its_own_disk_says_that_others_cannot_see_it(
        railyard: Railyard, small: Path) -> None:
    result = railyard("save", "--collective", "--rank=1", "--size=2", small, "box")
    assert "1 of 2 workers came; workers on other nodes cannot see" in result.stderr
