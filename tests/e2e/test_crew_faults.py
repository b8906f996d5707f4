"""A crew outlives any of its workers, and a later command finishes what a dead crew began."""

import shutil
import signal
from pathlib import Path

from harness.axl import open_uploads
from harness.command import Exit, Railyard, Word
from harness.crew import Crew, held_at, litter, log_records, moved, on_reading, receipts, wake
from harness.gateway import Gateway, Matcher
from harness.messages import is_data, is_upload
from harness.places import Folder, Place, Prefix
from harness.trees import PART_BYTES, contents, make_tree, noise, snapshot, totals


def stall(railyard: Railyard, gateway: Gateway, place: Place, *words: Word) -> Crew:
    """Returns a crew that has left receipts in `place` for three parts, and gets no further."""
    gateway.reset()
    gateway.stall_after(3)
    before = receipts(place)
    waiting = railyard.via(gateway).without_timeout()
    crew = Crew(waiting, *words, odd={rank: waiting.with_env(RAILYARD_HEADER=f"x-rank: {rank}")
                                      for rank in range(3)})
    crew.jobs[0].wait_until(lambda: receipts(place) == before + 3)
    return crew


def wait_for_all_to_send(crew: Crew, gateway: Gateway, when: Matcher) -> None:
    """For a stalled crew. A worker that has joined but not read the plan would rightly go on."""
    crew.jobs[0].wait_until(
        lambda: len({request.headers["x-rank"] for request in gateway.requests(when)}) == 3)


def stall_and_die(railyard: Railyard, gateway: Gateway, place: Place, *words: Word) -> None:
    stall(railyard, gateway, place, *words).kill()
    gateway.reset()


def test_one_survivor_finishes(railyard: Railyard, s3: Prefix, large: Path, tmp_path: Path,
                               out: Path) -> None:
    survivor = held_at(railyard, large / "weights").without_timeout()
    doomed = on_reading(railyard, large / "weights", "signal=SIGKILL")
    for place, words in ((s3, ("save", str(large), s3 / "box")),
                         (Folder(tmp_path / "box"), ("save", str(large), "box")),
                         (Folder(tmp_path / "copy"), ("cp", "-r", str(large), "copy"))):
        crew = Crew(survivor, *words, ranks=[1])
        crew.wait_for_members(place)
        for job in Crew(doomed, *words, ranks=[0, 2]).jobs.values():
            job.finish(-signal.SIGKILL)
        crew.release()
        assert moved(crew.succeeds()) == totals(large)[1]

    assert snapshot(tmp_path / "copy") == snapshot(large)
    for place in (s3, Folder(tmp_path)):
        assert litter(place) == []
        railyard("restore", place / "box", out)
        assert snapshot(out) == snapshot(large)
        shutil.rmtree(out)


def test_workers_that_wake_late_harm_nothing(railyard: Railyard, s3: Prefix, tmp_path: Path,
                                             out: Path) -> None:
    source = make_tree(tmp_path / "source", {"weights": noise(13 * PART_BYTES)})
    original = snapshot(source)
    sleepy = dict.fromkeys(range(3), on_reading(railyard, source / "weights", "signal=SIGSTOP"))
    places = [s3, Folder(tmp_path)]
    awake = held_at(railyard, source / "weights").without_timeout()
    crews = [Crew(awake, "save", source, place / "box", "--name=v1", size=4, odd=sleepy)
             for place in places]
    crews.append(Crew(awake, "cp", "-r", source, "copy", size=4, odd=sleepy))
    # One that came after the end would be another command, and rightly see the changed source.
    for crew, folder in zip(crews, (s3, Folder(tmp_path / "box"), Folder(tmp_path / "copy"))):
        crew.wait_for_members(folder)
    sleepers = [[crew.jobs.pop(rank) for crew in crews] for rank in sleepy]
    for crew in crews:
        crew.release()
    for crew in crews:
        crew.succeeds()

    def wake_some(expected: object) -> None:
        records = [log_records(place) for place in places]
        for job in sleepers.pop():
            assert wake(job) == ""
        assert [log_records(place) for place in places] == records
        assert contents(tmp_path / "copy") == {"weights": original["weights"][0]}
        for place in places:
            railyard("restore", place / "box", out)
            assert snapshot(out) == expected and litter(place) == []
            shutil.rmtree(out)

    wake_some(original)
    (source / "weights").write_bytes(b"changed")
    wake_some(original)
    for place in places:
        railyard("save", source, place / "box", "--name=v1", "--replace")
    wake_some(snapshot(source))


def test_a_smaller_crew_finishes(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                 large: Path, out: Path) -> None:
    save = ("save", str(large), s3 / "box")
    stall_and_die(railyard, gateway, s3, *save)
    Crew(railyard.via(gateway), *save, size=2).succeeds()
    assert gateway.distinct_bytes(is_upload) == 5 * PART_BYTES
    assert railyard.version_names(s3 / "box") == ["save-1"] and litter(s3) == []

    restore = ("restore", s3 / "box", str(out))
    stall_and_die(railyard, gateway, Folder(out), *restore)
    Crew(railyard.via(gateway), *restore, size=2).succeeds()
    assert gateway.distinct_bytes() == 5 * PART_BYTES
    assert snapshot(out) == snapshot(large)


def test_a_plain_command_finishes(railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path,
                                  out: Path) -> None:
    for place, words in ((s3, ("save", str(large), s3 / "box")),
                         (Folder(out), ("restore", s3 / "box", str(out)))):
        stall_and_die(railyard, gateway, place, *words)
        assert railyard.json(*words)["moved_bytes"] == 5 * PART_BYTES
    assert litter(s3) == [] and open_uploads(s3) == 0
    assert snapshot(out) == snapshot(large)


def test_a_plain_save_of_a_changed_source_clears_up_after_a_dead_crew(
        railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path, tmp_path: Path) -> None:
    source = shutil.copytree(large, tmp_path / "source")
    stall_and_die(railyard, gateway, s3, "save", source, s3 / "box")
    (source / "weights").write_bytes(b"changed")
    railyard("save", source, s3 / "box")
    assert s3.paths("box/save") == ["box/save-2/weights"]
    assert litter(s3) == [] and open_uploads(s3) == 0


def test_what_a_dead_crew_sent_and_has_gone_is_sent_again(
        railyard: Railyard, s3: Prefix, gateway: Gateway, tmp_path: Path, out: Path) -> None:
    source = make_tree(tmp_path / "source", {str(i): noise(PART_BYTES, i) for i in range(4)})
    save = ("save", str(source), s3 / "box", "--name=v1")
    stall_and_die(railyard, gateway, s3, *save)
    s3.delete(s3.paths("box/v1/")[0])
    Crew(railyard, *save).succeeds()
    railyard("restore", s3 / "box", out)
    assert snapshot(out) == snapshot(source) and litter(s3) == []


def test_emptying_the_destination_is_no_success(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                                large: Path, out: Path) -> None:
    railyard("save", large, s3 / "box")
    crew = stall(railyard, gateway, Folder(out), "restore", s3 / "box", out)
    wait_for_all_to_send(crew, gateway, is_data)
    crew.jobs[0].wait_until(lambda: len({each.piece for each in gateway.requests(is_data)}) == 8)
    sleepers = [crew.stop(rank) for rank in range(3)]
    shutil.rmtree(out)
    for job in sleepers:
        assert str(out / "weights") in wake(job, Exit.OUTCOME_UNKNOWN)


def test_a_live_crew_is_listed_and_cancelled(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                             large: Path) -> None:
    box = s3 / "box"
    crew = stall(railyard, gateway, s3, "save", large, box, "--name=v1")
    wait_for_all_to_send(crew, gateway, lambda request: "/receipts/" in request.path)
    [transfer] = railyard.json("transfers", box)
    assert (transfer["name"], transfer["files"], transfer["bytes"], transfer["done_bytes"]) == (
        "v1", *totals(large), 3 * PART_BYTES)
    assert [(worker["rank"], worker["node"]) for worker in transfer["workers"]] == [
        (0, "node0"), (1, "node1"), (2, "node2")]
    assert all(cell in railyard("transfers", box).text for cell in ("38%", "3 on 3 nodes"))

    assert railyard.json("transfers", box, "--cancel", transfer["id"], "--dry-run")["name"] == "v1"
    assert len(railyard.json("transfers", box)) == 1
    railyard("transfers", box, "--cancel", transfer["id"])
    assert "cancelled" in crew.fails(Exit.CONFLICT)
    assert railyard.json("transfers", box) == railyard.version_names(box) == []
    assert litter(s3) == s3.paths("box/v1") == []


def test_a_dead_crew_is_cancelled(railyard: Railyard, large: Path, tmp_path: Path) -> None:
    doomed = on_reading(railyard, large / "weights", "signal=SIGKILL")
    for job in Crew(doomed, "save", large, "box", "--name=v1").jobs.values():
        job.finish(-signal.SIGKILL)
    [transfer] = railyard.json("transfers", "box")
    assert "transfers lists" in railyard.fails(Exit.NOT_FOUND, "transfers", "box", "--cancel=none")
    railyard("transfers", "box", "--cancel", transfer["id"][:6])
    assert railyard.json("transfers", "box") == litter(Folder(tmp_path)) == []
    assert not (tmp_path / "box/v1").exists()


def test_cancelling_lone_saves_spares_a_crew(railyard: Railyard, s3: Prefix,
                                             gateways: list[Gateway], large: Path, medium: Path,
                                             small: Path) -> None:
    box = s3 / "box"
    crew = stall(railyard, gateways[0], s3, "save", large, box)
    lone = {}
    for node, source, gateway in zip(("live", "dead"), (medium, small), gateways[1:]):
        gateway.hang(when=is_data)
        waiting = railyard.via(gateway).without_timeout()
        lone[node] = waiting.start("save", source, box, "--node", node)
        lone[node].wait_until(lambda: gateway.requests(is_data))
    lone["dead"].process.kill()
    lone["dead"].finish(-signal.SIGKILL)
    gateways[2].reset()
    shared, *others = railyard.json("transfers", box)
    assert [transfer["workers"][0]["node"] for transfer in others] == ["live", "dead"]

    for transfer in others:
        railyard("transfers", box, "--cancel", transfer["id"])
    assert "cancelled" in lone["live"].finish(Exit.CONFLICT).message
    gateways[0].reset()
    assert crew.succeeds()[0]["version"] == shared["name"]
    assert s3.paths("box/save") == ["box/save-1/weights"] and litter(s3) == []
