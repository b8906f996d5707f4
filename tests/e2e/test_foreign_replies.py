"""A proxy or a maintenance page that answers in the store's place, and reads garbled on the way."""

from dataclasses import replace
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Fault, Forward, Gateway, Matcher
from harness.messages import (Reply, Request, is_complete, is_download, is_initiate, is_listing,
                              is_log_write, is_upload)
from harness.mounting import Mounter
from harness.places import Folder, Prefix
from harness.python import Python
from harness.trees import contents

PAGE = b"<html>Down for maintenance</html>"
HTML = {"content-type": "text/html", "etag": '"65a1-21"'}
FEW_TRIES = ("--retry-count", "1")


def answer(status: int, body: bytes = PAGE, headers: dict[str, str] = HTML) -> Fault:
    return lambda request, forward: Reply(status, headers, body)


@pytest.mark.parametrize("fault", [answer(200), answer(200, b"", {})], ids=["page", "empty"])
@pytest.mark.parametrize("when", [is_upload, is_initiate, is_complete, is_log_write])
def test_a_200_from_elsewhere_commits_nothing(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                              medium: Path, fault: Fault, when: Matcher) -> None:
    gateway.inject(fault, when)
    result = railyard.via(gateway)("save", medium, s3 / "box", *FEW_TRIES, code=None)
    assert result.code in (Exit.UNAVAILABLE, Exit.OUTCOME_UNKNOWN), result
    assert railyard.version_names(s3 / "box") == []


def test_a_passing_page_is_sent_around(railyard: Railyard, each_s3: Prefix, gateway: Gateway,
                                       small: Path, out: Path) -> None:
    rules = [gateway.inject(answer(200), when, times=2)
             for when in (is_upload, is_log_write, is_listing, is_download)]
    railyard.via(gateway)("save", small, each_s3 / "box")
    railyard.via(gateway)("restore", each_s3 / "box", out)
    assert contents(out) == contents(small) and all(rule.fired == 2 for rule in rules)


def test_a_page_is_no_objects_content(railyard: Railyard, s3: Prefix, gateway: Gateway) -> None:
    s3.write("file", b"x" * len(PAGE))
    gateway.inject(answer(200), lambda request: not is_listing(request))
    railyard.via(gateway).fails(Exit.UNAVAILABLE, "cat", s3 / "file", *FEW_TRIES)
    railyard.via(gateway).fails(Exit.UNAVAILABLE, "rm", s3 / "file", *FEW_TRIES)


def test_a_200_from_elsewhere_removes_nothing(railyard: Railyard, s3: Prefix,
                                              gateway: Gateway) -> None:
    s3.write("file", b"x")
    gateway.inject(answer(200, b"", {}), lambda request: request.method == "DELETE")
    railyard.via(gateway).fails(Exit.UNAVAILABLE, "rm", s3 / "file", *FEW_TRIES)


def test_a_404_from_elsewhere_proves_no_absence(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                                small: Path, out: Path) -> None:
    railyard("save", small, s3 / "box")
    s3.write("file", b"x")
    gateway.inject(answer(404), lambda request: not is_listing(request))
    for words in (["restore", s3 / "box", str(out), "--if-exists"], ["cat", s3 / "file"]):
        assert "not what S3 sends" in railyard.via(gateway).fails(Exit.UNAVAILABLE, *words,
                                                                  *FEW_TRIES)


@pytest.mark.parametrize("body", [
    PAGE, b"<ListBucketResult><MaxKeys>0</MaxKeys></ListBucketResult>",
    b"<ListBucketResult><Prefix>other/</Prefix><IsTruncated>false</IsTruncated></ListBucketResult>",
], ids=["page", "cut", "cached"])
def test_a_listing_from_elsewhere_proves_no_absence(railyard: Railyard, s3: Prefix,
                                                    gateway: Gateway, body: bytes) -> None:
    s3.write("folder/file", b"x")
    gateway.inject(answer(200, body), is_listing)
    railyard.via(gateway).fails(Exit.UNAVAILABLE, "ls", s3 / "folder/", *FEW_TRIES)


def test_an_empty_listing_need_not_say_that_it_is_the_last_page(
        railyard: Railyard, s3: Prefix, gateway: Gateway) -> None:
    gateway.inject(answer(200, b"<ListBucketResult></ListBucketResult>"), is_listing)
    railyard.via(gateway).fails(Exit.NOT_FOUND, "ls", s3 / "folder/", *FEW_TRIES)


def test_an_older_object_is_not_taken_for_a_finished_upload(
        railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path) -> None:
    """The upload is aborted, and the key has other bytes of the same size, with the same mark."""
    weights = (medium / "weights").read_bytes()

    def abort(request: Request, forward: Forward) -> Reply:
        marks = {name: value for name, value in gateway.requests(is_initiate)[0].headers.items()
                 if name.startswith("x-amz-meta-")}
        bare = request.without("content-length", "content-md5", "x-amz-content-sha256")
        assert forward(replace(bare, method="DELETE", body=b"").signed()).status == 204
        assert forward(Request("PUT", request.target.partition("?")[0], {**bare.headers, **marks},
                               bytes(len(weights))).signed()).status == 200
        return forward(request)

    rule = gateway.inject(abort, is_complete, times=1)
    railyard.via(gateway)("cp", medium / "weights", s3 / "weights")
    assert rule.fired and s3.read("weights") == weights


@pytest.mark.parametrize("size", ["small", "medium"])
def test_a_plain_object_is_read_again_before_it_is_called_damaged(
        railyard: Railyard, python: Python, s3: Prefix, gateway: Gateway, out: Path, size: str,
        request: pytest.FixtureRequest) -> None:
    source = request.getfixturevalue(size) / "weights"
    railyard("cp", source, s3 / "weights")
    rule = gateway.inject(faults.corrupt_reply, is_download, times=1)
    railyard.via(gateway)("cp", s3 / "weights", out)
    assert rule.fired and out.read_bytes() == source.read_bytes()

    # The reader may turn down its first reply for being too large.
    rule = gateway.inject(faults.corrupt_reply, times=1, when=lambda each: is_download(each) and (
        size == "small" or "range" in each.headers))
    python.via(gateway)("""
        assert bytes(next(railyard.Reader(args[0], ["weights"])).data) == Path(args[1]).read_bytes()
    """, s3 / "", source)
    assert rule.fired

    gateway.inject(faults.corrupt_reply, is_download)
    railyard.via(gateway).fails(Exit.DAMAGED, "cp", s3 / "weights", "again")


def test_cat_tells_a_garbled_read_from_damage(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                              medium: Path) -> None:
    railyard("cp", medium / "weights", s3 / "weights")
    gateway.inject(faults.corrupt_reply, is_download, times=1)
    result = railyard.via(gateway).without_hedging()("cat", s3 / "weights", code=Exit.UNAVAILABLE)
    assert "the object is sound" in result.message


def test_a_mount_reads_everything_again(railyard: Railyard, mount: Mounter, s3: Prefix,
                                        gateway: Gateway, small: Path) -> None:
    railyard("save", small, s3 / "box")
    (mount(s3 / "box") / "edited").write_bytes(b"edited")

    def reads(path: str) -> Matcher:
        return lambda request: request.method == "GET" and request.path.endswith(f"/{path}")

    rules = [gateway.inject(faults.corrupt_reply, reads(path), times=1) for path in s3.paths()]
    seen = Folder(mount.via(gateway)(s3 / "box")).contents()
    assert seen == {**Folder(small).contents(), "edited": b"edited"}
    assert sum(rule.fired for rule in rules) >= 5
