"""Workers share one transfer, with nothing in common but its source and its destination."""

import re
from collections import Counter
from pathlib import Path

from harness.axl import OPEN_MPI, open_uploads
from harness.command import Exit, Railyard
from harness.crew import Crew, litter, log_records, moved, on_reading, traced
from harness.gateway import Gateway
from harness.messages import is_complete, is_data, is_listing
from harness.places import Folder, Place, Prefix
from harness.timing import unless_disturbed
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
    with unless_disturbed():
        assert moved(saved) == moved(restored) == totals(source)[1]


def test_a_large_file_is_split_into_parts(railyard: Railyard, each_s3: Prefix,
                                          gateways: list[Gateway], large: Path, out: Path) -> None:
    own_gateways = {rank: railyard.via(gateway) for rank, gateway in enumerate(gateways)}
    for words in ((large / "weights", each_s3 / "weights"), (each_s3 / "weights", out)):
        Crew(railyard, "cp", *words, size=4, odd=own_gateways).succeeds()
        shares = [gateway.bytes(is_data) for gateway in gateways]
        with unless_disturbed():
            assert sum(shares) // MIB == totals(large)[1] // MIB and max(shares) < sum(shares)
            assert sum(len(gateway.served(is_complete)) for gateway in gateways) <= 1
        for gateway in gateways:
            gateway.reset()
    assert out.read_bytes() == (large / "weights").read_bytes()
    assert each_s3.paths() == ["weights"] and open_uploads(each_s3) == 0
    assert list(out.parent.glob(".railyard*")) == []


def test_a_large_file_is_split_into_ranges(railyard: Railyard, large: Path, out: Path) -> None:
    make_tree(out, {"weights": bytes(50 * MIB)})
    shares = [report["moved_bytes"] for report in Crew(railyard, "cp", "-r", large, out).succeeds()]
    assert snapshot(out) == snapshot(large)
    with unless_disturbed():
        assert sum(shares) == totals(large)[1] and max(shares) < sum(shares)
    assert moved(Crew(railyard, "cp", "-r", large, out).succeeds()) == 0
    assert snapshot(out) == snapshot(large)


def test_each_folder_is_read_once_and_made_once(railyard: Railyard, tmp_path: Path,
                                                out: Path) -> None:
    source = make_tree(tmp_path / "source", {f"d{i % 3}/e{i % 7}/{i}": b"x" for i in range(300)})
    folders = Counter(path for path, kind in contents(source).items() if kind == "folder")
    options = ("--seccomp-bpf", "-y", "-e", "trace=mkdir,mkdirat,getdents64,renameat,renameat2")
    Crew(railyard, "cp", "-r", source, out,
         odd={rank: traced(railyard, f"trace{rank}", *options) for rank in range(3)}).succeeds()
    assert snapshot(out) == snapshot(source)

    traces = [path.read_text() for path in tmp_path.glob("trace?")]
    made = re.findall(rf'mkdirat\(\d+<{out}/?(d[^>]*)?>, "([de]\d)"', "".join(traces))
    with unless_disturbed():
        assert Counter(str(Path(*path)) for path in made) == folders
        assert sum(bool(re.search(rf"getdents64\(\d+<{source}", trace)) for trace in traces) == 1
        created = [len(re.findall(rf"renameat2?\(\d+<{out}/d", trace)) for trace in traces]
        assert sum(created) == 300 and max(created) < 300


def test_a_prefix_is_listed_once(railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path,
                                 out: Path) -> None:
    railyard("cp", "-r", small, s3 / "data")
    Crew(railyard.via(gateway), "cp", "-r", s3 / "data", out).succeeds()
    assert contents(out) == contents(small)
    with unless_disturbed():
        assert sum("delimiter" not in each.query for each in gateway.requests(is_listing)) == 1


def test_mpirun_gives_the_ranks(railyard: Railyard, large: Path, out: Path) -> None:
    launcher = railyard.with_env(**OPEN_MPI).under("mpirun", "-n", "3")
    reports = launcher("save", "--collective", "--json", large, "box").text
    shares = [int(share) for share in re.findall(r'"moved_bytes":(\d+)', reports)]
    with unless_disturbed():
        assert len(shares) == 3 and sum(shares) == totals(large)[1] and max(shares) < sum(shares)
    assert railyard.version_names("box") == ["save-1"]
    railyard("restore", "box", out)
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
    Crew(railyard, "save", empty, s3 / "box").succeeds()
    Crew(railyard, "restore", s3 / "box", out).succeeds()
    assert list(out.iterdir()) == []


def test_absent_and_late_workers_change_nothing(railyard: Railyard, s3: Prefix, medium: Path,
                                                out: Path) -> None:
    railyard("save", medium, s3 / "alone")
    save = ("save", str(medium), s3 / "box", "--name", "v1", "--replace")
    reports = Crew(railyard, *save, ranks=[1, 2]).succeeds()
    with unless_disturbed():
        assert moved(reports) == totals(medium)[1]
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
    crew = Crew(railyard.via(gateway), *save, size=16, ranks=[9])
    crew.jobs[9].wait_until(lambda: gateway.requests(is_data))
    crew.start(11, railyard.via(gateway), *save).wait_until(lambda: any(
        "/members/11/" in path for path in s3.paths()))
    [transfer] = railyard.json("transfers", s3 / "box")
    with unless_disturbed():
        assert [worker["rank"] for worker in transfer["workers"]] == [9, 11]


def test_an_error_reaches_all_and_spares_the_next_launch(railyard: Railyard, s3: Prefix,
                                                         large: Path, tmp_path: Path) -> None:
    places = [s3, Folder(tmp_path)]
    broken = {1: on_reading(railyard, large / "weights", "error=EIO")}
    for crew in [Crew(railyard, "save", large, place / "box", odd=broken) for place in places]:
        with unless_disturbed():
            message = crew.fails(Exit.FAILED)
        assert re.search("rank 1 on node1: .*weights.*Input/output error", message)

    for place in places:
        assert railyard.version_names(place / "box") == []
        Crew(railyard, "save", large, place / "box").succeeds()
        assert litter(place) == []
        assert place.read("box/save-1/weights") == (large / "weights").read_bytes()


def test_a_taken_name_is_refused_on_all(railyard: Railyard, small: Path, medium: Path) -> None:
    railyard("save", small, "box", "--name", "v1")
    assert "--replace" in Crew(railyard, "save", medium, "box", "--name=v1").fails(Exit.CONFLICT)
    Crew(railyard, "save", medium, "box", "--name=v1", "--replace").succeeds()
    assert railyard.json("versions", "box")[0]["bytes"] == totals(medium)[1]


def test_a_worker_without_credentials_stops_a_download(railyard: Railyard, s3: Prefix,
                                                       large: Path) -> None:
    railyard("save", large, s3 / "box", "--name", "v1")
    stranger = {2: railyard.with_env(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)}
    crews = [Crew(railyard, "restore", s3 / "box", "restored", odd=stranger),
             Crew(railyard, "cp", "-r", s3 / "box/v1", "copied", odd=stranger)]
    for crew in crews:
        with unless_disturbed():
            message = crew.fails(Exit.DENIED)
        assert "rank 2" in message and "credentials" in message


def test_workers_that_disagree_are_refused(railyard: Railyard, small: Path, tmp_path: Path) -> None:
    twin = make_tree(tmp_path / "twin", {"weights": noise(300_000, "other"), "meta/config": b"{}"})
    crews = {box: Crew(railyard, "save", small, box, ranks=[0, 1])
             for box in ("source", "absent", "mode", "size")}
    crews["source"].start(2, railyard, "save", twin, "source")
    crews["absent"].start(2, railyard, "save", "nowhere", "absent")
    crews["mode"].start(2, railyard, "save", small, "mode", "--node-local")
    crews["size"].size = 4
    crews["size"].start(2, railyard, "save", small, "size")
    for box, crew in crews.items():
        with unless_disturbed():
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
