"""A transfer that is stopped, killed or cut off loses nothing, and the same command resumes."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import faults
from harness.command import EXPIRING_TIMEOUT, Exit, Job, Railyard, Word, stop_tracing
from harness.crew import held_at, receipts
from harness.gateway import Gateway
from harness.hosts import eventually
from harness.messages import is_complete, is_log_write, is_upload
from harness.places import Folder, Place, Prefix
from harness.trees import PART_BYTES, contents, flip_bit, make_tree, noise, totals


def has_taken_its_signals(job: Job) -> bool:
    return bool(re.search(r"ShdPnd:\s+0+\n", Path(f"/proc/{job.process.pid}/status").read_text()))


def stop(job: Job, how: signal.Signals) -> None:
    job.process.send_signal(how)
    if how == signal.SIGKILL:
        stop_tracing(job)
        job.finish(-how)
    else:
        # A command that is let go before it has taken the signal may finish its work.
        job.wait_until(lambda: job.process.poll() is not None or has_taken_its_signals(job))
        stop_tracing(job)
        assert "resume" in job.finish(128 + how).message


def interrupt(railyard: Railyard, gateway: Gateway, how: signal.Signals, place: Place,
              *words: Word, parts: int = 5) -> int:
    """Stops a transfer once so many parts have their receipts in `place`. Returns their bytes."""
    gateway.stall_after(parts)
    job = railyard.via(gateway).without_timeout().start(*words)
    job.wait_until(lambda: receipts(place) == parts)
    stop(job, how)
    gateway.reset()
    return parts * PART_BYTES


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_save_resumes(railyard: Railyard, each_s3: Prefix, gateway: Gateway, large: Path,
                      out: Path, how: signal.Signals) -> None:
    box, size = each_s3 / "box", totals(large)[1]
    arrived = interrupt(railyard, gateway, how, each_s3, "save", large, box, "--name", "v1")
    assert railyard.version_names(box) == []
    assert railyard.json("restore", box, out, "--if-exists")["version"] is None

    report = railyard.via(gateway).json("save", large, box, "--name", "v1")
    assert (report["skipped_bytes"], report["moved_bytes"]) == (arrived, size - arrived)
    assert gateway.distinct_bytes() == size - arrived
    assert each_s3.paths("box/v1") == ["box/v1/weights"]
    assert each_s3.paths("box/.railyard/work") == []
    railyard("restore", box, out)
    assert contents(out) == contents(large)


@pytest.mark.parametrize("command, how", [
    ("restore", signal.SIGTERM), ("restore", signal.SIGKILL), ("cp", signal.SIGINT)])
def test_a_download_resumes(railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path,
                            out: Path, command: str, how: signal.Signals) -> None:
    railyard("save", large, s3 / "box", "--name", "v1")
    words = ["restore", s3 / "box"] if command == "restore" else ["cp", "-r", s3 / "box/v1"]
    arrived = interrupt(railyard, gateway, how, Folder(out), *words, out)
    assert all(path.name.startswith(".railyard-") for path in out.iterdir())

    report = railyard.via(gateway).json(*words, out)
    assert report["skipped_bytes"] == arrived
    assert gateway.distinct_bytes() == totals(large)[1] - arrived
    assert contents(out) == contents(large)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_cp_to_s3_resumes(railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path,
                          how: signal.Signals) -> None:
    arrived = interrupt(railyard, gateway, how, s3, "cp", "-r", large, s3 / "copy")
    assert "copy/weights" not in s3.paths()
    railyard.via(gateway)("cp", "-r", large, s3 / "copy")
    assert gateway.distinct_bytes() == totals(large)[1] - arrived
    assert s3.contents() == {"copy/weights": (large / "weights").read_bytes()}


def test_a_save_of_small_files_resumes(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                       tmp_path: Path, out: Path) -> None:
    source = make_tree(tmp_path / "source", {f"{i:03}": noise(200_000, i) for i in range(150)})
    # Requests that hang could fill the window before an earlier file has had its turn.
    gateway.inject(faults.slow_down, lambda each: is_upload(each) and each.path[-3:] >= "100")
    job = railyard.via(gateway).without_timeout().start("save", source, s3 / "box")
    job.wait_until(lambda: receipts(s3) == 4)  # A batch has 4 MiB, or 21 files, so no more can end.
    stop(job, signal.SIGTERM)
    gateway.reset()
    railyard.via(gateway)("save", source, s3 / "box")
    assert gateway.pieces() <= 150 - 4 * 21
    assert len(railyard.version_names(s3 / "box")) == 1
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(source)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_save_to_a_folder_resumes(railyard: Railyard, tmp_path: Path, out: Path,
                                    how: signal.Signals) -> None:
    source = make_tree(tmp_path / "source", {f"{i % 9}/{i}": noise(4096, i) for i in range(1500)})
    job = held_at(railyard, source / "2/2").start("save", source, "box", "--name", "v1")
    job.wait_until((tmp_path / "box/v1").exists)
    stop(job, how)
    assert railyard.version_names("box") == []
    railyard("save", source, "box", "--name", "v1")
    railyard("restore", "box", out)
    assert contents(out) == contents(tmp_path / "box/v1") == contents(source)


def test_a_source_that_changed_meanwhile_is_sent_afresh(
        railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path, out: Path) -> None:
    save = ("save", str(medium), s3 / "box", "--name", "v1")
    gateway.stall_after(3)
    job = railyard.via(gateway).start(*save)
    job.wait_until(lambda: gateway.pieces() == 3 and receipts(s3))
    stop(job, signal.SIGKILL)
    (medium / "weights").write_bytes(noise((medium / "weights").stat().st_size, "other"))
    railyard(*save)
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(medium)


def test_a_partial_download_that_was_damaged_meanwhile_is_not_trusted(
        railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path, out: Path) -> None:
    railyard("save", large, s3 / "box")
    interrupt(railyard, gateway, signal.SIGKILL, Folder(out), "restore", s3 / "box", out)
    partial = max(out.rglob("*"), key=lambda path: path.stat().st_size)
    held = partial.read_bytes()
    partial.write_bytes(b"".join(flip_bit(held[start:start + PART_BYTES])
                                 for start in range(0, len(held), PART_BYTES)))
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(large)


def test_an_upload_that_the_server_dropped_is_started_over(
        railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path, out: Path) -> None:
    gateway.stall_after(3)
    job = railyard.via(gateway).start("save", large, s3 / "box")
    job.wait_until(lambda: gateway.pieces() == 3)
    stop(job, signal.SIGTERM)
    expired = gateway.requests(is_upload)[0].query["uploadId"]
    gateway.reset()

    gateway.inject(faults.refuse(404, "NoSuchUpload"),
                   when=lambda request: request.query.get("uploadId") == expired)
    railyard.via(gateway)("save", large, s3 / "box")
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(large)


def test_a_kill_between_complete_and_commit(railyard: Railyard, each_s3: Prefix, gateway: Gateway,
                                            medium: Path, out: Path) -> None:
    commit = gateway.hang(when=lambda r: is_log_write(r) and bool(gateway.served(is_complete)))
    job = railyard.via(gateway).start("save", medium, each_s3 / "box")
    job.wait_until(lambda: commit.fired)
    stop(job, signal.SIGKILL)
    gateway.reset()
    assert railyard.version_names(each_s3 / "box") == []

    railyard.via(gateway)("save", medium, each_s3 / "box")
    assert gateway.bytes(is_upload) < PART_BYTES
    railyard("restore", each_s3 / "box", out)
    assert contents(out) == contents(medium)


def test_an_outage_fails_after_the_timeout_and_resumes(
        railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path, out: Path) -> None:
    gateway.stall_after(5)
    # Each hedge sends its bytes anew, which counts as progress and puts the timeout off.
    message = railyard.via(gateway).fails(Exit.UNAVAILABLE, "save", large, s3 / "box",
                                          EXPIRING_TIMEOUT, "--retry-count=1")
    gateway.reset()
    arrived = receipts(s3) * PART_BYTES
    report = railyard.via(gateway).json("save", large, s3 / "box")
    assert gateway.url in message and "weights" in message
    assert 0 < arrived <= report["skipped_bytes"] <= 5 * PART_BYTES
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(large)


def test_a_signal_stops_a_wait_for_a_silent_store(railyard: Railyard, s3: Prefix,
                                                  gateway: Gateway) -> None:
    for command in ("ls", "cat", "rm", "versions", "verify"):
        gateway.reset()
        gateway.hang()
        job = railyard.via(gateway).start(command, s3 / "x", "--transaction-timeout", "600")
        job.wait_until(gateway.requests)
        job.process.send_signal(signal.SIGINT)
        assert "stopped" in job.finish(Exit.INTERRUPTED).message


def test_a_signal_leaves_no_scratch_object(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                           small: Path) -> None:
    trial = gateway.hang(lambda r: r.method == "PUT" and "-probe-" in r.path, after=1)
    job = railyard.via(gateway).without_hedging().start("cp", small / "weights", s3 / "weights")
    job.wait_until(lambda: trial.fired)
    job.process.send_signal(signal.SIGINT)
    job.finish(Exit.INTERRUPTED)
    eventually(lambda: s3.paths() == [])  # The command waits only briefly for its removal's reply.


def test_a_second_signal_ends_what_cannot_stop_cleanly(railyard: Railyard, tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "stuck")  # Reading it blocks, as on a file system that hangs.
    job = railyard.with_env(AWS_CONFIG_FILE="stuck").start("ls", "s3://lab")
    with open(tmp_path / "stuck", "r+b", buffering=0):
        job.wait_until(lambda: "stuck" in subprocess.getoutput(f"ls -l /proc/{job.process.pid}/fd"))
        job.process.send_signal(signal.SIGINT)
        job.wait_until(lambda: has_taken_its_signals(job))
        with pytest.raises(subprocess.TimeoutExpired):
            job.process.wait(timeout=0.3)
        job.process.send_signal(signal.SIGTERM)
        job.finish(Exit.TERMINATED)
