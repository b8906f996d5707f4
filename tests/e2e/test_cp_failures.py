"""cp where the destination refuses files, and the status of a worker that misses a failure."""

import json
import os
from pathlib import Path

import pytest

from harness import faults
from harness.axl import open_uploads
from harness.command import Exit, Railyard
from harness.crew import Crew, traced, wake
from harness.gateway import Gateway
from harness.messages import Request, is_complete, is_download, is_initiate, is_upload
from harness.places import Folder, Prefix
from harness.trees import MIB, PART_BYTES, make_tree


def test_a_worker_that_sleeps_through_a_failure_reports_no_success(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], out: Path) -> None:
    files = {"bad": b"1", "good": b"2"}
    s3.fill(files)
    copy = ("cp", "-r", s3 / "", str(out))
    hanging, refusing = gateways[:2]
    for gateway in (hanging, refusing):
        gateway.inject(faults.refuse(403, "AccessDenied"),
                       lambda request: is_download(request) and request.path.endswith("/bad"))
    hanging.hang(is_download)
    crew = Crew(railyard.via(hanging).without_timeout(), *copy, size=2, ranks=[0])
    crew.jobs[0].wait_until(lambda: hanging.requests(is_download))
    sleeper = crew.stop(0)

    railyard.via(refusing).fails(Exit.DENIED, *copy)
    assert not any("-crew-" in path for path in Folder(out).paths())
    assert "has not succeeded" in wake(sleeper, Exit.OUTCOME_UNKNOWN)
    railyard(*copy)
    assert Folder(out).contents() == files


@pytest.mark.parametrize("collective", [False, True])
def test_a_forbidden_folder_or_a_taken_name_withholds_no_other(
        unprivileged: Railyard, tmp_path: Path, out: Path, collective: bool) -> None:
    source = make_tree(tmp_path / "source", dict.fromkeys(
        ["closed/a", "closed/large", "closed/sub/b", "large", "small", "z"], b"new"))
    for name in ("closed/large", "large"):
        os.truncate(source / name, 33 * MIB)
    mine = dict.fromkeys(["closed/mine", "large/mine", "small/mine"], b"mine")
    make_tree(out, mine)
    (out / "closed").chmod(0)
    flags = ["--collective", "--rank=0", "--size=1"] if collective else []
    report = unprivileged.json("cp", "-r", *flags, source, out, code=Exit.DENIED)
    (out / "closed").chmod(0o700)
    assert {each["location"].removeprefix(f"{out}/").split("/")[0]: each["exit_code"]
            for each in report["failures"]} == {"closed": 5, "large": 4, "small": 4}
    assert report["moved_bytes"] < MIB
    assert {path: content for path, content in Folder(out).contents().items()
            if not (collective and path.startswith(".railyard-"))} == {**mine, "z": b"new"}


@pytest.mark.parametrize("calls", ["renameat,renameat2,mkdirat",
                                   "renameat,renameat2,mkdirat,openat,newfstatat,statx"],
                         ids=["when-made", "when-looked-up"])
@pytest.mark.parametrize("error, advice", [("EINVAL", "a name that the file system takes"),
                                           ("EILSEQ", "a name that the file system takes"),
                                           ("ENAMETOOLONG", "a shorter name")])
def test_a_name_that_the_file_system_refuses_withholds_no_other(
        railyard: Railyard, s3: Prefix, out: Path, calls: str, error: str, advice: str) -> None:
    good = {"a": b"1", "z": b"2"}
    s3.fill({**good, "folder/file": b"3", "large": bytes(2 * PART_BYTES + 1), "small": b"4"})
    bad = ["folder", "large", "small"]
    paths = [word for name in bad for path in (name, out / name) for word in ("-P", path)]
    refusing = traced(railyard, "/dev/null", *paths, "-e", f"inject={calls}:error={error}")
    for _ in ("into nothing", "over the first copy"):
        failures = refusing.json("cp", "-r", s3 / "", out, code=Exit.INVALID)["failures"]
        assert sorted(Path(each["location"]).relative_to(out).parts[0] for each in failures) == bad
        assert all(advice in each["error"] for each in failures)
        assert Folder(out).contents() == good


@pytest.mark.parametrize("flags", [[], ["-r"]])
def test_an_unusable_source_withholds_no_other(railyard: Railyard, tmp_path: Path, out: Path,
                                               flags: list[str]) -> None:
    """A shell's `*` names special files too."""
    files = {"a": b"1", "z": b"2"}
    source = make_tree(tmp_path / "source", files)
    os.mkfifo(source / "fifo")
    report = railyard.json("cp", *flags, *sorted(source.iterdir()), f"{out}/", code=Exit.INVALID)
    assert [each["location"] for each in report["failures"]] == [str(source / "fifo")]
    assert Folder(out).contents() == files


@pytest.mark.parametrize("path", ["/proc/version", "/sys/devices/system/cpu/online"])
def test_a_file_of_the_kernel_is_not_copied_as_empty(railyard: Railyard, tmp_path: Path,
                                                     out: Path, path: str) -> None:
    assert "no true size" in railyard.fails(Exit.INVALID, "cp", path, f"{out}/")
    assert "no true size" in railyard.fails(Exit.INVALID, "save", path, tmp_path / "box")


def test_a_link_to_a_file_of_the_kernel_withholds_no_other(railyard: Railyard, tmp_path: Path,
                                                           s3: Prefix) -> None:
    source = make_tree(tmp_path / "source", {"a": b"1", "empty": b""})
    (source / "cpus").symlink_to("/proc/cpuinfo")
    assert "no true size" in railyard.fails(Exit.INVALID, "cp", "-r", f"{source}/.", s3 / "")
    assert s3.paths() == ["a", "empty"]


def test_an_invalid_write_is_not_blamed_on_a_name(railyard: Railyard, small: Path,
                                                  out: Path) -> None:
    refusing = traced(railyard, "/dev/null", "-e", "inject=pwrite64:error=EINVAL")
    assert "check the file system" in refusing.fails(Exit.FAILED, "cp", "-r", small, out)


def test_a_refused_name_of_a_hard_link_withholds_no_other(railyard: Railyard, tmp_path: Path,
                                                          out: Path) -> None:
    source = make_tree(tmp_path / "source", {"a1": b"a", "b1": b"b"})
    for name in ("a2", "b2", "b3"):
        (source / name).hardlink_to(source / f"{name[0]}1")
    mine = dict.fromkeys(["a1/mine", "b2/mine"], b"mine")
    make_tree(out, mine)
    report = railyard.json("cp", "-a", source, out, code=Exit.CONFLICT)
    assert [each["location"] for each in report["failures"]] == [
        str(out / name) for name in ("a1", "a2", "b2")]
    assert Folder(out).contents() == {**mine, "b1": b"b", "b3": b"b"}


def test_a_key_that_s3_refuses_withholds_no_other(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                                  tmp_path: Path) -> None:
    large = bytes(2 * PART_BYTES + 1)
    source = make_tree(tmp_path / "source", {"begin": large, "end": large, "put": b"1", "z": b"2"})
    gateway.inject(faults.refuse(403, "AccessDenied"),
                   lambda request: is_initiate(request) and request.path.endswith("/begin"))
    gateway.inject(faults.refuse(400, "XMinioObjectExistsAsDirectory"),
                   lambda request: is_complete(request) and request.path.endswith("/end"))
    gateway.inject(faults.refuse(400, "InvalidObjectName"),
                   lambda request: is_upload(request) and request.path.endswith("/put"))
    result = railyard.via(gateway)("cp", "-r", "--json", source, s3 / "to", code=None)
    assert result.code != Exit.OK
    assert {each["location"]: each["exit_code"] for each in json.loads(result.stdout)["failures"]
            } == {s3 / "to/begin": 5, s3 / "to/end": 4, s3 / "to/put": 2}
    assert s3.paths() == ["to/z"] and open_uploads(s3) == 0

    railyard.via(gateway).fails(Exit.INVALID, "save", source, s3 / "box", "--include=[pz]*")
    assert railyard.version_names(s3 / "box") == []


def test_a_refusal_of_every_file_is_one_error(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                              tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {str(number): b"" for number in range(110)})
    copy = ("cp", "-r", str(source), s3 / "to")
    command = railyard.via(gateway)
    gateway.inject(faults.refuse(403, "InvalidAccessKeyId"))
    assert "all else" not in command.fails(Exit.DENIED, *copy)
    gateway.reset()
    gateway.inject(faults.refuse(400, "InvalidStorageClass"), is_upload)
    assert "all else" not in command.fails(Exit.INVALID, *copy,
                                           "--header=x-amz-storage-class: GLACER")


def test_invalid_keys_withhold_no_file_from_a_repeated_copy(
        railyard: Railyard, s3: Prefix, gateway: Gateway, tmp_path: Path) -> None:
    invalid = {f"bad-{number}": b"" for number in range(110)}
    source = make_tree(tmp_path / "source", {"a": b"same", **invalid, "z": b"new"})
    s3.write("to/a", b"same")

    def is_bad(request: Request) -> bool:
        return is_upload(request) and "/bad-" in request.path

    gateway.inject(faults.refuse(400, "InvalidObjectName"), is_bad)
    gateway.hold(is_upload, until=lambda: len(gateway.requests(is_bad)) >= len(invalid))
    command = railyard.via(gateway).without_hedging()
    report = command.json("cp", "-r", source, s3 / "to", code=Exit.INVALID)
    assert len(report["failures"]) == len(invalid) and s3.paths() == ["to/a", "to/z"]


def test_a_foreign_endpoint_is_one_error(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                         small: Path) -> None:
    gateways[1].inject(faults.serve_other_objects(s3.prefix))
    result = railyard.via(*gateways[:2])("cp", "-r", small, s3 / "to", code=None)
    # A gateway that is late to answer gets no writes, and so is not found out.
    assert (result.code, result.stderr.count("not one store")) in ((Exit.CONFLICT, 1), (Exit.OK, 0))
    assert "all else" not in result.stderr
