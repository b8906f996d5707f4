"""The benchmark can be trusted to notice wrong bytes, a failed command and a missed target."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench.chart import NothingToDraw, chart
from bench.figures.throughput import Goal, judge
from bench.movers import Railyard
from bench.process import Command, CommandFailed
from bench.report import Row, Target, markdown
from bench.sample import MIB, Sample, WrongBytes
from bench.soak.site import LOST, WRONG, Site
from bench.soak.versions import Model
from lab.testbed import Lab

SAMPLE = Sample(2, 2 * MIB)


@pytest.mark.parametrize("damage", [
    pytest.param(lambda data: data[:-1], id="short"),
    pytest.param(lambda data: data + b"\0", id="long"),
    pytest.param(lambda data: data[MIB:] + data[:MIB], id="reordered"),
    pytest.param(lambda data: data[:-1] + bytes([data[-1] ^ 1]), id="one bit"),
])
def test_damage_is_noticed(tmp_path, damage):
    SAMPLE.write(tmp_path)
    SAMPLE.check(tmp_path)
    file = SAMPLE.path(tmp_path, 1)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(WrongBytes, match=file.name):
        SAMPLE.check(tmp_path)


def test_a_missing_file_is_noticed(tmp_path):
    SAMPLE.write(tmp_path)
    SAMPLE.path(tmp_path, 0).unlink()
    with pytest.raises(WrongBytes, match="1 files, not 2"):
        SAMPLE.check(tmp_path)


def test_a_failed_command_gives_no_figure():
    with pytest.raises(CommandFailed, match="status 3: no bucket"):
        Command(["/bin/sh", "-c", "echo no bucket >&2; exit 3"], {}).run()


@pytest.mark.parametrize("relation, verdicts", [
    ("at least", ["miss", "pass", "pass"]),
    ("at most", ["pass", "pass", "miss"]),
    ("under", ["pass", "miss", "miss"]),
])
def test_verdicts(relation, verdicts):
    target = Target(relation, 2, "{}")
    assert [target.judge("", result, "").verdict for result in (1, 2, 3)] == verdicts


def saved_at(speed, cpu=1, memory=100):
    return {"save GB/s": speed, "save CPU s/GiB": cpu, "save MiB": memory, "save requests": 64,
            "save in sequence": 8}


def verdicts_of(goal, results):
    return {row.what.removeprefix("it: "): (row.result, row.verdict)
            for row in judge("it", goal, results)}


def test_each_program_counts_at_its_fastest_settings():
    found = verdicts_of(Goal("save", 0.5, cpu_over_s5cmd=0.3, faster_than=("s5cmd", "CRT")), {
        "railyard": saved_at(2, memory=256),
        "bare (2 sockets)": saved_at(5), "bare (8 sockets)": saved_at(3),
        "s5cmd (2 x 64 MiB)": saved_at(0.5, cpu=2), "s5cmd (8 x 16 MiB)": saved_at(1, cpu=4),
        "CRT (2 x 64 MiB)": saved_at(1), "CRT (8 x 16 MiB)": saved_at(4)})
    assert found == {
        "speed": ("40% of bare", "miss"),
        "time, over s5cmd's": ("0.50x s5cmd", "pass"),
        "time, over CRT's": ("2.00x CRT", "miss"),
        "CPU for a GiB": ("0.25x s5cmd", "pass"),
        "peak memory": ("256 MiB", "miss"),
        "requests": ("64", "no peer"),
        "requests in sequence": ("8", "no peer")}


def test_a_peer_that_did_not_run_is_not_beaten():
    found = verdicts_of(Goal("save", 0.5, cpu_over_s5cmd=0.3, faster_than=("CRT",)),
                        {"railyard": saved_at(2), "bare (2 sockets)": saved_at(4)})
    assert found["speed"] == ("50% of bare", "pass")
    assert found["time, over CRT's"] == found["CPU for a GiB"] == ("", "no peer")


def test_the_soak_notices_a_lost_version_and_one_that_comes_back():
    model = Model(present={1, 2, 3, 4}, undecided={5})
    model.begin_prune(keep=3)
    assert model.settle({2, 4, 5}) == ({3}, set())
    assert model.settle({1, 2, 4, 5}) == (set(), {1})


def test_the_soak_notices_wrong_and_missing_files():
    site = Site(Railyard(Path("railyard")), Lab("none", 1), "seed", end=0)
    site.compare({"same": b"a", "changed": b"b", "extra": b""},
                 {"same": b"a", "changed": b"c", "missing": b""}, "a version")
    assert (site.tally.counts[WRONG], site.tally.counts[LOST]) == (2, 1)


def cpu_table(measured):
    return markdown([Row("save 1 GiB, CPU", measured, "", "", "pass"),
                     Row("restore 1 GiB, CPU", "railyard 7.00 s", "", "", "pass")])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_chart_draws_the_last_readings_to_scale(newline):
    printed = "\n".join([cpu_table("railyard 9.00 s"), "  railyard: save CPU 3",
                         cpu_table("railyard 1.00 s, s5cmd 4.00 s")])
    drawing = ElementTree.fromstring(chart(printed.replace("\n", newline)))
    assert [text.text for text in drawing.findall("{*}text")] == [
        "CPU to save 1 GiB (less is better)", "Railyard", "1.00 s", "s5cmd", "4.00 s"]
    ours, theirs = (int(bar.get("width")) for bar in drawing.findall("{*}rect[@x]"))
    assert theirs == 4 * ours


def test_no_chart_is_drawn_from_runs_that_failed():
    with pytest.raises(NothingToDraw):
        chart(markdown([Row("cpu", "", "", "", "failed")]))
