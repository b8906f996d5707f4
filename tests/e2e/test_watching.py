"""-v, the log file, the metrics file, and what they say held a transfer back."""

import os
import re
import tempfile
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit
from harness.events import events_in, metrics_in
from harness.hosts import eventually
from harness.messages import is_upload
from harness.trees import MIB, NOT_UTF8, make_tree, noise, totals

SAVES = 'railyard_events_total{event="transfer",result="ok"}'


def test_verbose_tells_of_phases_and_twice_of_requests(railyard, s3, gateway, medium):
    said = railyard("save", "-v", medium, s3 / "box").stderr
    assert re.search(r"save of .* begins\n.*planned 10.3 MiB.*moved 10.3 MiB in .*/s.*"
                     r"committed save-1.*has moved 10.3 MiB", said, re.S)
    assert "HTTP 200" not in said

    gateway.inject(faults.internal_error, when=is_upload, times=1)
    gateway.hang(is_upload, times=1)
    said = railyard.via(gateway).with_env(RAILYARD_VERBOSE="0")(
        "cp", "-rvv", medium, s3 / "plain", "--header", "x-amz-meta-key: hush").stderr
    for words in ("HTTP 200, 5.0 MiB", "InternalError", "retrying", "hedging"):
        assert re.search(f"PUT to .*/plain/.*, on .* to {gateway}: .*{words}", said), words
    assert not re.search("hush|Signature|Credential", said)
    assert railyard("ls", s3 / "plain", "--verbose=0").stderr == ""
    assert "0, 1 or 2" in railyard.fails(Exit.INVALID, "ls", ".", "--verbose=much")


def test_each_transfer_is_an_event(railyard, s3, medium, tmp_path):
    logged = railyard.with_env(RAILYARD_LOG_FILE="{node}-{rank}.jsonl", RAILYARD_NODE="n1")
    odd = f'"{NOT_UTF8}\n'
    assert logged("save", medium, s3 / "box", "--name", "one").stderr == ""
    logged("restore", s3 / "box", odd)
    logged("verify", s3 / "box")
    logged("replicate", s3 / "box", "replica")
    logged("cp", "missing", "copy", code=Exit.NOT_FOUND)

    log = tmp_path / "n1-0.jsonl"
    save, restore, verify, replicate, copy = events = events_in(log, kind="transfer")
    assert [each["operation"] for each in events] == "save restore verify replicate copy".split()
    assert {each["bytes"] for each in (save, restore, verify, replicate)} == {totals(medium)[1]}
    assert (save["name"], save["node"], save["destination"]) == ("one", "n1", s3 / "box")
    assert save["seconds"] > 0 and "error" not in save and "missing" in copy["error"]
    assert restore["destination"].endswith(r'"caf\xe9\x0a')
    assert sum(sum(each["rails"].values()) for each in events_in(log, kind="traffic")
               ) == pytest.approx(4 * totals(medium)[1], abs=4 * MIB)


def test_a_change_of_health_is_an_event(railyard, s3, gateway, dead_port, large, tmp_path):
    gateway.throttle(20 * MIB)
    railyard.via(gateway, f"http://127.0.0.1:{dead_port}")(
        "save", large, s3 / "box", "--log-file=log", "--metrics-file=m.prom", "--quiet")
    sick = f"endpoint http://127.0.0.1:{dead_port}"
    assert any(each["name"] == sick and each["error"]
               for each in events_in(tmp_path / "log", kind="health"))
    assert metrics_in(tmp_path / "m.prom")[f'railyard_faults_total{{component="{sick}"}}'] >= 1


def test_metrics_add_up_over_processes(railyard, s3, small, tmp_path):
    file = tmp_path / "metrics/railyard.prom"
    file.parent.mkdir()
    counted = railyard.with_env(RAILYARD_METRICS_FILE=str(file))
    reports = [counted.json("cp", "-r", small, s3 / str(number)) for number in range(3)]
    counted("cp", "missing", "copy", code=Exit.NOT_FOUND)
    found = metrics_in(file)
    assert found[SAVES] == 3 and found[SAVES.replace("ok", "failed")] == 1
    assert found['railyard_event_bytes_total{event="transfer"}'] == 3 * totals(small)[1]
    assert sum(value for series, value in found.items() if "rail_bytes" in series) == sum(
        rail["bytes"] for report in reports for rail in report["rails"])
    assert os.listdir(file.parent) == [file.name]


def test_files_that_cannot_be_written_fail_nothing(railyard, small, tiny_disk, tmp_path):
    flags = f"--log-file={tiny_disk}/log", f"--metrics-file={tiny_disk}/m.prom"
    railyard("save", small, "box", *flags)
    with open(tiny_disk / "log", "a") as log:
        log.write(" " * (-log.tell() % 4096 - 10) + "\n")
    with pytest.raises(OSError):
        (tiny_disk / "filler").write_bytes(bytes(4 * MIB))
    assert railyard("restore", "box", "out", *flags).stderr.count("No space left") == 2
    assert metrics_in(tiny_disk / "m.prom")[SAVES] == 1

    (tiny_disk / "filler").unlink()
    railyard("verify", "box", *flags)
    assert "left out 1 line" in railyard("report", tiny_disk / "log", "-o", "page.html").stderr
    assert "verify" in (tmp_path / "page.html").read_text()

    (tmp_path / "thesis").write_text("years of work")
    said = railyard("verify", "box", "--metrics-file=thesis", "--log-file=no/folder").stderr
    assert "other than Railyard's metrics" in said and "no/folder" in said
    assert (tmp_path / "thesis").read_text() == "years of work"


def test_python_tells_its_logger(python, small):
    python("""
        import logging, multiprocessing
        records = []
        class Keeper(logging.Handler):
            def emit(self, record): records.append((record.levelname, record.getMessage()))
        logging.getLogger().addHandler(Keeper())
        railyard.save(args[0], "box")
        assert records == []
        def verify():
            records.clear()
            railyard.verify("box", verbose=True)
            assert {level for level, _ in records} == {"INFO"}
            assert records[-1][1].startswith("verify of") and "has moved" in records[-1][1]
        verify()
        child = multiprocessing.get_context("fork").Process(target=verify)
        child.start()
        child.join()
        assert child.exitcode == 0
    """, small)


def test_a_job_tells_of_stalls_flushes_and_restarts(railyard, cached_job, states, tmp_path):
    job = cached_job.with_env(SCR_FLUSH="1", RAILYARD_LOG_FILE=str(tmp_path / "{node}.jsonl"))
    job.succeed(states.write("one"))
    job.wipe("abcd")
    said = job.with_env(SCR_DEBUG="1").succeed(states.restart(), states.write("<two>")).messages
    assert sum("restarted from one in the container" in line for line in said) == 1
    assert sum(bool(re.search("flush of <two> .* has moved", line)) for line in said) == 1

    logs = sorted(tmp_path.glob("*.jsonl"))
    size = sum(states.sizes)
    assert [(each["name"], each["bytes"]) for each in events_in(*logs, kind="checkpoint")] == [
        ("one", size), ("<two>", size)]
    flushes = [each for each in events_in(*logs, kind="flush") if each["name"] == "one"]
    assert len(flushes) == 4 and sum(each["bytes"] for each in flushes) == size
    assert "durable" in {each["state"] for each in flushes}
    [restart] = events_in(*logs, kind="restart")
    assert (restart["name"], restart["bytes"], restart["source"]) == ("one", size, "container")
    stalls = events_in(*logs, kind="stall")
    assert ("one", "flushing") in {(each.get("name"), each["cause"]) for each in stalls}

    found = railyard.json("report", *logs, "-o", "page.html")
    assert found["stall_seconds"] == pytest.approx(sum(each["seconds"] for each in stalls), abs=0.1)
    assert found["run_seconds"] == pytest.approx(
        sum(each.get("seconds", 0) for each in events_in(*logs, kind="job")), rel=0.2)
    page = (tmp_path / "page.html").read_text()
    assert "<two>" not in page and "&#60;two&#62;" in page
    assert not re.search("<script|src=|href=|url\\(", page)


def test_a_report_refuses_what_is_no_log(railyard, small, tmp_path):
    railyard("save", small, "box", "--log-file=log")
    log = (tmp_path / "log").read_text()
    (tmp_path / "saved").write_text("\ufeff" + log.replace("\n", "\r\n").strip())
    railyard("report", "log", "-o", "a.html")
    railyard("report", "saved", "-o", "b.html")
    assert (tmp_path / "a.html").read_text() == (tmp_path / "b.html").read_text()
    (tmp_path / "wide").write_text(log, encoding="utf-16")
    for name in ("wide", small / "weights", "/dev/zero"):
        assert "is not a log" in railyard.fails(Exit.INVALID, "report", name, "-o", "a.html")
    assert "FILE.html" in railyard.fails(Exit.INVALID, "report", "-o", "log", "saved")
    assert (tmp_path / "log").read_text() == log


def test_transfers_shows_a_flush_and_its_workers(railyard, cached_job, states):
    job = cached_job.with_env(SCR_FLUSH="1", SCR_FLUSH_ASYNC="1", SCR_FLUSH_ASYNC_BW="40")

    def workers():
        found = railyard.json("transfers", job.prefix, code=None) or [{"workers": []}]
        return {each["node"]: each["rank"] for each in found[0]["workers"] if each["last_seen"]}

    with job.start("init", states.write("one"), "have await /never") as run:
        run.wait_for("have")
        run.wait_until(lambda: (job.prefix / ".railyard/log").exists()
                       and {("a", 0), ("c", 2)} <= workers().items())
        assert re.search(r"one .* on \d nodes .* flush", railyard("transfers", job.prefix).text)


def bottleneck(railyard, *words):
    log = Path(railyard.environment["HOME"], "log")
    railyard(*words, "--log-file", log)
    return events_in(log, kind="transfer")[-1].get("bottleneck")


@pytest.mark.parametrize("call, verdict", [("pread64", "source"), ("pwrite64", "destination")])
def test_a_slow_file_system_is_named(railyard, tmp_path, call, verdict):
    make_tree(tmp_path / "in", {str(number): noise(2 * MIB) for number in range(2)})
    slowed = railyard.under("strace", "-Df", "-o/dev/null", f"--trace={call}",
                            f"--inject={call}:delay_enter=1000000")
    assert bottleneck(slowed, "cp", "-r", "in", "out") == verdict


@pytest.mark.parametrize("verdict", ["latency", "links", "budget"])
def test_what_slows_a_store_is_named(railyard, s3, gateway, tmp_path, verdict):
    count = 64 if verdict == "budget" else 4
    make_tree(tmp_path / "in", {str(number): noise(MIB, number) for number in range(count)})
    railyard("save", "in", s3 / "box")
    if verdict == "links":
        gateway.throttle(MIB)
    else:
        gateway.inject(faults.delay(0.5))
    assert bottleneck(railyard.via(gateway).without_hedging(), "verify", s3 / "box",
                      "--memory=8MiB") == verdict


def test_a_busy_cpu_is_named(railyard):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        make_tree(Path(folder, "in"), {"weights": noise(MIB) * 256})
        on_one_cpu = railyard.under("taskset", "-c", str(min(os.sched_getaffinity(0))))
        assert bottleneck(on_one_cpu, "cp", "-r", f"{folder}/in", f"{folder}/out") == "cpu"


def test_a_limit_is_named(cached_job, states, tmp_path):
    job = cached_job.on("aaaa").with_env(
        SCR_FLUSH="1", SCR_FLUSH_ASYNC="1", SCR_FLUSH_ASYNC_BW="700000",
        RAILYARD_LOG_FILE=str(tmp_path / "log"))
    job.succeed(states.write("one"))
    assert [each["bottleneck"] for each in events_in(tmp_path / "log", kind="flush")] == ["limit"]


def test_a_mount_logs_its_traffic_while_it_is_idle(railyard, s3, mount, tmp_path):
    log = tmp_path / "events"

    def logged():
        return log.exists() and sum(each["bytes"] for each in events_in(log, kind="traffic"))

    folder = mount(s3 / "box", f"--log-file={log}")
    (folder / "first").write_bytes(noise(4 * MIB))
    eventually(lambda: logged() > 3 * MIB)
    (folder / "last").write_bytes(noise(4 * MIB))
    railyard("unmount", folder)
    assert logged() > 7 * MIB
