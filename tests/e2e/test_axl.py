"""axl.h, from a C program that knows no MPI."""

import os
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from harness.axl import Caller, build_caller, open_uploads
from harness.command import Job, Railyard
from harness.gateway import Gateway
from harness.messages import Request, is_data
from harness.places import Place, Prefix
from harness.trees import MIB, NOT_UTF8, contents, flip_bit, make_tree, snapshot

PARTS_SERVED = 3


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_caller(tmp_path_factory.mktemp("axl"), "cc")


@pytest.fixture
def axl(railyard: Railyard, program: Path) -> Caller:
    return Caller(replace(railyard, executable=str(program)))


def is_receipt(request: Request) -> bool:
    return request.method == "PUT" and "/receipts/" in request.path


def stall(axl: Caller, gateway: Gateway, script: str) -> Job:
    """Runs until a few parts have arrived, and no more can."""
    gateway.stall_after(PARTS_SERVED)
    job = axl.via(gateway).start(script)
    job.wait_until(lambda: gateway.pieces() == PARTS_SERVED)
    return job


def kill(job: Job, gateway: Gateway) -> None:
    job.process.kill()
    job.finish(-signal.SIGKILL)
    gateway.reset()


def test_it_loads_no_mpi(program: Path) -> None:
    loaded = subprocess.check_output(["ldd", program], text=True)
    assert "librailyard_axl.so" in loaded and "mpi" not in loaded.replace(str(program.parent), "")


def test_files_and_folders_go_there_and_back(axl: Caller, store: Place, small: Path,
                                             out: Path) -> None:
    axl.succeeds(f"create sync state add small {store / 'tree'} "
                 f"add small/weights {store / 'renamed'} add small/weights {store / 'in/'} "
                 "dispatch test wait free finalize")
    weights = (small / "weights").read_bytes()
    assert store.contents() == {"tree/weights": weights, "tree/meta/config": b"{}",
                                "renamed": weights, "in/weights": weights}
    assert not list(small.parent.glob("state*"))

    out.mkdir()
    axl.succeeds(f"create default NULL add {store / 'tree'} out add {store / 'renamed'} out "
                 "dispatch poll wait")
    assert contents(out / "tree") == contents(small)
    assert (out / "renamed").read_bytes() == weights


def test_one_transfer_spans_stores(axl: Caller, s3: Prefix, small: Path, out: Path) -> None:
    axl.succeeds(f"create sync NULL add small out add small/meta {s3 / 'meta'} dispatch wait")
    assert contents(out) == contents(small) and s3.contents() == {"meta/config": b"{}"}


def test_bookkeeping_avoids_a_folder_that_cannot_be_written(axl: Caller, out: Path) -> None:
    # Enough files for receipts.
    many = make_tree(out.parent / "many", {str(number): b"x" for number in range(600)})
    for name in "ab":
        (out / name).mkdir(parents=True)
    out.chmod(0o555)
    if os.geteuid() == 0:
        axl = Caller(axl.command.under("setpriv", "--bounding-set=-dac_override"))
    axl.succeeds("create sync NULL add many/. out/a add many/0 out/b dispatch wait")
    assert contents(out / "a") == contents(many) and os.listdir(out / "b") == ["0"]


@pytest.mark.parametrize("kind", ["default", "daemon", "dw", "bbapi", "native", "pthread"])
def test_it_copies_in_the_background(axl: Caller, s3: Prefix, gateway: Gateway, small: Path,
                                     kind: str) -> None:
    gateway.hang(when=is_data)
    job = axl.via(gateway).start(f"create {kind} NULL add small {s3 / 'tree'} dispatch await go "
                                 "test free cancel test wait free")
    # The store is probed before the weights go, and a probe's write could outlive the cancel.
    job.wait_until(lambda: any("/weights" in each.path for each in gateway.requests(is_data)))
    (small.parent / "go").touch()
    codes, messages = axl.outcome(job)
    assert codes == [0, 0, 0, 0, 1, 1, 0, 0, 1, 0]
    assert len(messages) == 2 and "is running" in messages[0] and "was cancelled" in messages[1]
    assert s3.paths() == []


def test_a_private_file_stays_private(axl: Caller, small: Path, out: Path) -> None:
    (small / "weights").chmod(0o700)
    axl.succeeds("create sync NULL add small out dispatch")
    assert (out / "weights").stat().st_mode & 0o777 == 0o600


def test_a_version_is_no_destination(axl: Caller, railyard: Railyard, small: Path,
                                     tmp_path: Path) -> None:
    railyard("save", small, "box", "--name", "v")
    for destination in ("box/v/weights", "box/v/new/file"):
        assert "the version 'v'" in axl.fails(
            f"create sync NULL add small/meta/config {destination} dispatch")
    assert snapshot(tmp_path / "box/v").keys() == snapshot(small).keys()
    railyard("verify", "box")


def test_modes_and_times_are_kept_on_request(axl: Caller, small: Path, out: Path) -> None:
    (small / "weights").chmod(0o755)
    os.utime(small / "weights", (1e9, 1e9))
    began = time.time()
    axl.succeeds("create sync NULL add small plain dispatch")
    plain = (out.parent / "plain/weights").stat()
    assert plain.st_mode == (small / "meta/config").stat().st_mode
    assert plain.st_mtime > began - 1

    axl.with_env(AXL_COPY_METADATA="1").succeeds("create sync NULL add small out dispatch")
    assert snapshot(out)["weights"] == snapshot(small)["weights"]


def test_folders_are_not_made_if_forbidden(axl: Caller, small: Path, out: Path) -> None:
    message = axl.with_env(AXL_MKDIR="0").fails("create sync NULL add small out dispatch")
    assert "AXL_MKDIR" in message and not out.exists()


def test_a_killed_upload_resumes(axl: Caller, s3: Prefix, gateway: Gateway, large: Path) -> None:
    job = stall(axl, gateway, f"create sync state add {large} {s3 / 'tree'} dispatch")
    job.wait_until(lambda: gateway.pieces(is_receipt) == PARTS_SERVED)
    kill(job, gateway)
    assert "resume or cancel" in axl.fails("create state_file state wait")

    codes, messages = axl.with_env(AXL_DEBUG="1").run("create state_file state resume wait free")
    assert codes == [0, 0, 0, 0] and "moved 25.0 MiB and found 15.0 MiB" in messages[0]
    assert s3.contents() == {"tree/weights": (large / "weights").read_bytes()}


def test_resume_checks_what_is_there(axl: Caller, tmp_path: Path, out: Path) -> None:
    files = {name: bytes(MIB) for name in ("right", "wrong", "short", NOT_UTF8)}
    source = make_tree(tmp_path / "source", files)
    axl.succeeds("create sync state add source out dispatch")
    make_tree(out, {"wrong": flip_bit(bytes(MIB)), "short": b"\1"})
    (out / NOT_UTF8).unlink()

    _, messages = axl.with_env(AXL_DEBUG="1").run("create state_file state resume wait")
    assert messages == ["railyard: transfer 'step-1' moved 3.0 MiB and found 1.0 MiB there already"]
    assert contents(out) == contents(source)

    shutil.rmtree(source)
    axl.succeeds("create state_file state resume wait free")


def test_a_restarted_job_cancels_with_no_source(axl: Caller, ceph: Prefix, gateway: Gateway,
                                                large: Path, tmp_path: Path) -> None:
    shutil.copytree(large, tmp_path / "cache")
    kill(stall(axl, gateway, f"create sync state add cache {ceph / 'tree'} dispatch"), gateway)
    shutil.rmtree(tmp_path / "cache")
    held = open_uploads(ceph)
    assert ceph.paths()

    axl.succeeds("create state_file state cancel free")
    assert open_uploads(ceph) == held - 1
    assert ceph.paths() == [] and not (tmp_path / "state").exists()


def test_stop_removes_temporary_files(axl: Caller, s3: Prefix, gateway: Gateway, large: Path,
                                      out: Path) -> None:
    s3.write("weights", (large / "weights").read_bytes())
    kill(stall(axl, gateway, f"create sync state add {s3 / 'weights'} out/w dispatch"), gateway)
    assert os.listdir(out)
    axl.succeeds("create state_file state stop")
    assert os.listdir(out) == [] and not (out.parent / "state").exists()


def test_a_signal_handler_may_cancel(axl: Caller, ceph: Prefix, gateway: Gateway,
                                     large: Path) -> None:
    job = stall(axl, gateway, f"create sync NULL add {large} {ceph / 'tree'} dispatch")
    job.wait_until(lambda: gateway.pieces(is_receipt) == PARTS_SERVED)
    held = open_uploads(ceph)
    job.process.send_signal(signal.SIGUSR1)
    assert job.finish().stderr == ""
    assert open_uploads(ceph) == held - 1 and ceph.paths() == []


@pytest.mark.parametrize("ending", ["finalize", ""])
def test_a_program_that_ends_early_can_resume(axl: Caller, s3: Prefix, gateway: Gateway,
                                              large: Path, tmp_path: Path, ending: str) -> None:
    job = stall(axl, gateway,
                f"create pthread state add {large} {s3 / 'tree'} dispatch await go {ending}")
    (tmp_path / "go").touch()
    assert not any(axl.outcome(job)[0])
    gateway.reset()
    axl.succeeds("create pthread state resume wait free")
    assert s3.contents() == {"tree/weights": (large / "weights").read_bytes()}


def test_a_damaged_state_file_is_refused_and_kept(axl: Caller, small: Path) -> None:
    axl.succeeds("create sync state add small out dispatch")
    state = small.parent / "state"
    good = state.read_bytes()
    for bad in (flip_bit(good), good[:-1], good + b"\0", b"", b"another program's\n"):
        state.write_bytes(bad)
        assert f"{state} is damaged" in axl.fails("create sync state")
        assert state.read_bytes() == bad


def test_a_leftover_state_file_does_not_pass_for_a_new_transfer(axl: Caller, small: Path) -> None:
    axl.succeeds("create sync state add small out dispatch wait")
    codes, messages = axl.run("create sync state add small other dispatch wait")
    assert "an earlier one" in messages[-1], codes


def test_files_lost_before_dispatch_are_not_reported_as_copied(axl: Caller, small: Path) -> None:
    axl.start("create sync state add small out die").finish(-signal.SIGKILL)
    for call in ("resume", "dispatch"):
        assert "add them again" in axl.fails(f"create state_file state {call}")


@pytest.mark.parametrize("script, cause", [
    ("finalize create sync NULL", "call AXL_Init"),
    ("init finalize create sync NULL finalize finalize", "call AXL_Init"),
    ("create null NULL", "no type of transfer"),
    ("create state_file absent", "no state file"),
    ("create sync absent/state", "cannot write the state file"),
    ("wait", "no transfer -1"),
    ("create sync NULL free free", "no transfer 0"),
    ("create sync NULL test", "has not started"),
    ("create sync NULL add NULL out", "NULL"),
    ("create sync NULL add absent out", "absent"),
    ("create sync NULL add small small/weights", "is a file"),
    ("create sync NULL add small/weights small dispatch", "onto itself"),
    ("create sync NULL add small/weights f add small/meta/config f dispatch", "both land on"),
    ("create sync NULL add small out dispatch dispatch", "dispatched before"),
    ("create sync NULL add small out dispatch add small more", "dispatched before"),
])
def test_misuse_is_refused(axl: Caller, small: Path, script: str, cause: str) -> None:
    assert cause in axl.fails(script)
