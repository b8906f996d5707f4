"""A store that errs, loses replies or is busy."""

import re
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from harness import faults
from harness.axl import open_uploads
from harness.command import EXPIRING_TIMEOUT, Exit, Railyard
from harness.gateway import Fault, Forward, Gateway, Matcher
from harness.messages import (Reply, Request, anything, error_reply, is_complete, is_data,
                              is_download, is_initiate, is_listing, is_log_write, is_upload)
from harness.places import Prefix
from harness.trees import PART_BYTES, contents, make_tree, noise, totals


def round_trip(railyard: Railyard, place: Prefix, source: Path, out: Path) -> None:
    railyard("save", source, place / "box", "--name", "v1")
    assert railyard.version_names(place / "box") == ["v1"]
    railyard("restore", place / "box", out)
    assert contents(out) == contents(source)


def first_try_of_each() -> Matcher:
    seen = set()

    def is_new(request: Request) -> bool:
        identity = (request.method, request.target, request.headers.get("range"))
        new = identity not in seen
        seen.add(identity)
        return new
    return is_new


@pytest.mark.parametrize("fault, when", [
    (faults.drop, is_data),
    (faults.cut_reply, is_download),
    (faults.cut_reply, is_listing),
    (faults.internal_error, is_download),
    (faults.late_error, is_complete),
    pytest.param(faults.refuse(400, "RequestTimeout"), is_upload, id="RequestTimeout"),
    pytest.param(faults.refuse(429, "TooManyRequests"), anything, id="429"),
    pytest.param(faults.refuse(502, "BadGateway"), anything, id="502"),
    pytest.param(faults.refuse(409, "ConditionalRequestConflict"), is_log_write, id="409"),
])
def test_passing_faults_are_retried(railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path,
                                    out: Path, fault: Fault, when: Matcher) -> None:
    rule = gateway.inject(fault, when, times=2)
    round_trip(railyard.via(gateway), s3, medium, out)
    assert rule.fired == 2


@pytest.mark.parametrize("when", [is_log_write, is_initiate, is_upload, is_complete])
def test_a_reply_is_lost_after_the_request_was_applied(
        railyard: Railyard, each_s3: Prefix, gateway: Gateway, medium: Path, out: Path,
        when: Matcher) -> None:
    is_new = first_try_of_each()
    rule = gateway.inject(faults.lose_reply, lambda request: when(request) and is_new(request))
    round_trip(railyard.via(gateway), each_s3, medium, out)
    assert rule.fired
    assert each_s3.paths("box/v1") == ["box/v1/meta/config", "box/v1/weights"]
    assert open_uploads(each_s3) == 0


def test_a_slow_initiate_is_not_raced_for_ten_seconds(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], medium: Path) -> None:
    def answer_slowly(request: Request, forward: Forward) -> Reply:
        arrivals.append(time.monotonic())
        return faults.delay(4)(request, forward)

    arrivals: list[float] = []
    for gateway in gateways:
        gateway.inject(answer_slowly, is_initiate)
    began = time.monotonic()
    railyard.via(*gateways)("save", medium, s3 / "box")
    # A slow machine can only make a repeat later.
    assert arrivals and all(repeat >= began + 10 for repeat in arrivals[1:])


def test_an_initiate_that_hangs_is_sent_again(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                              medium: Path) -> None:
    rule = gateway.hang(is_initiate, times=1)
    railyard.via(gateway)("save", medium, s3 / "box")
    assert rule.fired


def test_sweeping_strays_spares_the_uploads_of_others(railyard: Railyard, each_s3: Prefix,
                                                      gateway: Gateway, medium: Path) -> None:
    def others_begin_too(request: Request, forward: Forward) -> Reply:
        forward(replace(request, target=request.target.replace("?", "-2?")).signed())
        reply = forward(request.without("x-amz-checksum-algorithm").signed())
        upload = quote(ElementTree.fromstring(reply.body).findtext("{*}UploadId", ""), safe="")
        part = replace(request.without("x-amz-checksum-algorithm", "content-length"), method="PUT",
                       target=f"{request.path}?partNumber=1&uploadId={upload}", body=b"theirs")
        assert forward(part.signed()).status == 200
        return faults.lose_reply(request, forward)

    gateway.inject(others_begin_too, is_initiate, times=1)
    railyard.via(gateway)("cp", medium / "weights", each_s3 / "weights")
    assert len(gateway.served(is_initiate)) == 1 and open_uploads(each_s3) == 2


@pytest.mark.parametrize("fault", [faults.lose_reply, faults.internal_error])
def test_every_request_fails_once(railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path,
                                  out: Path, fault: Fault) -> None:
    rule = gateway.inject(fault, first_try_of_each())
    round_trip(railyard.via(gateway), s3, medium, out)
    assert rule.fired > 10


@pytest.mark.parametrize("fault", [faults.lose_reply, faults.drop])
def test_a_commit_with_an_unknown_outcome_says_so_and_a_rerun_settles_it(
        railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path, out: Path,
        fault: Fault) -> None:
    is_new = first_try_of_each()
    commit = gateway.inject(
        fault, lambda r: is_log_write(r) and is_new(r) and bool(gateway.requests(is_upload)))
    gateway.inject(faults.drop, lambda request: commit.fired > 0)
    message = railyard.via(gateway).fails(Exit.OUTCOME_UNKNOWN, "save", small, s3 / "box",
                                          "--name", "v1", "--retry-count", "2")
    assert "again" in message
    round_trip(railyard, s3, small, out)


@pytest.mark.parametrize("command", ["save", "cp -r"])
def test_a_bit_flipped_on_the_way_up_is_never_stored(
        railyard: Railyard, each_s3: Prefix, gateway: Gateway, medium: Path, command: str) -> None:
    is_new = first_try_of_each()
    rule = gateway.inject(faults.corrupt_request, lambda r: is_upload(r) and is_new(r))
    railyard.via(gateway)(*command.split(), medium, each_s3 / "to")
    assert rule.fired == 4
    stored = [each_s3.read(path) for path in each_s3.paths() if "/.railyard" not in path]
    assert stored == [b"{}", (medium / "weights").read_bytes()]


def test_a_bit_flipped_on_the_way_down_is_fetched_again_or_reported(
        railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path, out: Path) -> None:
    once = gateway.inject(faults.corrupt_reply, is_download, times=1)
    round_trip(railyard.via(gateway), s3, medium, out)
    assert once.fired

    gateway.inject(faults.corrupt_reply, is_download)
    railyard.via(gateway).fails(Exit.DAMAGED, "restore", s3 / "box", out / "again")
    assert not (out / "again/weights").exists()


def test_a_body_larger_than_the_memory_budget_is_sent_again_whole(
        railyard: Railyard, each_s3: Prefix, gateway: Gateway, tmp_path: Path) -> None:
    weights = noise(2 * PART_BYTES - 1)
    make_tree(tmp_path / "source", {"weights": weights})
    is_new = first_try_of_each()
    rule = gateway.inject(faults.drop, lambda request: is_upload(request) and is_new(request))
    frugal = railyard.via(gateway).with_env(RAILYARD_MEMORY="8MiB")
    frugal("cp", "source/weights", each_s3 / "first")
    frugal("cp", each_s3 / "first", each_s3 / "second")
    assert rule.fired == 2 and each_s3.read("second") == weights


def test_an_error_document_is_never_taken_for_data(railyard: Railyard, s3: Prefix,
                                                   gateway: Gateway) -> None:
    s3.write("file", b"the real bytes" * 100)
    gateway.inject(faults.internal_error, is_download, times=2)
    assert railyard.via(gateway)("cat", s3 / "file").stdout == b"the real bytes" * 100


def test_a_complete_that_keeps_failing_after_200_commits_nothing(
        railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path) -> None:
    gateway.inject(faults.late_error, is_complete)
    message = railyard.via(gateway).fails(Exit.UNAVAILABLE, "save", medium, s3 / "box",
                                          "--retry-count", "1")
    assert "weights" in message and "InternalError" in message
    assert railyard.version_names(s3 / "box") == []


@pytest.mark.parametrize("count", [0, 3])
def test_retry_count(railyard: Railyard, s3: Prefix, gateway: Gateway, count: int) -> None:
    s3.write("file", b"x")
    rule = gateway.inject(faults.internal_error, is_download)
    railyard.via(gateway).fails(Exit.UNAVAILABLE, "cat", s3 / "file", "--retry-count", str(count))
    assert rule.fired == 1 + count


def test_a_failed_listing_is_a_failure(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                       small: Path, out: Path) -> None:
    railyard("save", small, s3 / "box")
    gateway.inject(faults.refuse(403, "AccessDenied"), is_listing)
    for words in (["cp", "-r", s3 / "box", str(out)], ["rm", "-r", s3 / "box"], ["ls", s3 / "box"]):
        assert "AccessDenied" in railyard.via(gateway).fails(Exit.DENIED, *words)


def test_pages_in_the_order_of_seaweedfs(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                         out: Path) -> None:
    def page(request: Request, forward: Forward) -> Reply:
        first = "continuation-token" not in request.query
        key = f"{s3.prefix}/{'train/0' if first else 'train.csv'}"
        return Reply(200, {"server": "SeaweedFS 30GB 4.18"}, (
            f"<ListBucketResult><Contents><Key>{key}</Key><Size>0</Size></Contents>"
            f"<IsTruncated>{str(first).lower()}</IsTruncated>"
            "<NextContinuationToken>next</NextContinuationToken></ListBucketResult>").encode())

    gateway.inject(page, is_listing)
    railyard.via(gateway)("cp", "-r", s3 / "", out)
    assert (out / "train/0").is_file() and (out / "train.csv").is_file()


def test_if_exists_tells_an_outage_from_a_first_run(railyard: Railyard, gateway: Gateway,
                                                    out: Path) -> None:
    words = ["restore", "s3://lab/box", str(out), "--if-exists", EXPIRING_TIMEOUT]
    gateway.hang()
    silent = railyard.via(gateway).start(*words)
    assert "refused" in railyard.fails(Exit.UNAVAILABLE, *words).lower()
    assert gateway.url in silent.finish(Exit.UNAVAILABLE).message


def test_no_bucket(railyard: Railyard, each_s3: Prefix, small: Path, out: Path) -> None:
    box = "s3://no-such-bucket/box"
    for words in (["save", str(small), box], ["cp", "-r", str(small), box], ["ls", box],
                  ["cat", box], ["restore", box, str(out), "--if-exists"]):
        assert "bucket" in railyard.fails(Exit.NOT_FOUND, *words).replace("no-such-bucket", "")


@pytest.mark.parametrize("when", [is_log_write, is_upload, is_complete])
def test_a_write_is_denied_only_if_it_stays_so(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                               tmp_path: Path, out: Path, when: Matcher) -> None:
    source = make_tree(tmp_path / "source", {"file": noise(3 * PART_BYTES)})
    rule = gateway.inject(faults.refuse(403, "AccessDenied"), when, times=2)
    round_trip(railyard.via(gateway), s3, source, out)
    assert rule.fired == 2
    gateway.inject(faults.refuse(403, "AccessDenied"), when)
    assert "AccessDenied" in railyard.via(gateway).fails(Exit.DENIED, "save", source, s3 / "other")


def test_a_full_store(railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path) -> None:
    gateway.inject(faults.refuse(403, "QuotaExceeded"), is_upload)
    assert "Quota" in railyard.via(gateway).fails(Exit.NO_SPACE, "save", small, s3 / "box")


@pytest.mark.parametrize("code", ["QuotaExceeded", "AccessDenied"])
def test_rm_empties_a_store_that_takes_no_writes(railyard: Railyard, s3: Prefix,
                                                 gateways: list[Gateway], code: str) -> None:
    s3.fill({"old/a": b"1", "old/b": b"2"})
    for gateway in gateways:
        gateway.inject(faults.refuse(403, code), lambda request: request.method == "PUT")
    railyard.via(*gateways)("rm", "-r", s3 / "old")
    assert s3.paths() == []


def test_a_key_that_fails_in_a_batch_is_removed_alone(railyard: Railyard, s3: Prefix,
                                                      gateway: Gateway) -> None:
    s3.fill({"old/a": b"1", "old/b": b"2"})
    result = b"<DeleteResult><Error><Code>InternalError</Code></Error></DeleteResult>"
    gateway.inject(lambda *_: Reply(200, body=result), lambda request: "delete" in request.query)
    gateway.inject(faults.refuse(403, "AccessDenied"), lambda r: r.path.endswith("/b"), times=1)
    command = railyard.via(gateway).without_hedging()  # A hedge would get past the one refusal.
    assert "old/b" in command.fails(Exit.DENIED, "rm", "-r", s3 / "old")
    railyard.via(gateway)("rm", "-r", s3 / "old")
    assert s3.paths() == []


def test_a_store_without_create_if_absent_is_refused_for_containers(
        railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path) -> None:
    gateway.inject(faults.ignore_conditions)
    message = railyard.via(gateway).fails(Exit.UNSUPPORTED, "save", small, s3 / "box")
    assert "another store" in message and "versioning" not in message
    assert railyard.version_names(s3 / "box") == []
    railyard.via(gateway)("cp", "-r", small, s3 / "copy")
    assert s3.paths("copy") == ["copy/meta/config", "copy/weights"]


def test_a_redirect_is_followed(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                medium: Path, out: Path) -> None:
    router, target = gateways[:2]
    router.inject(faults.redirect(target.url), is_data)
    round_trip(railyard.via(router), s3, medium, out)
    assert target.distinct_bytes() == 2 * totals(medium)[1]


def test_a_wrong_region_is_corrected(railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path,
                                     out: Path) -> None:
    gateway.inject(faults.insist_on_region)
    round_trip(railyard.via(gateway).with_env(AWS_REGION="eu-west-3"), s3, small, out)
    assert gateway.requests()[0].credential[2] == "eu-west-3"


def test_slow_down_brings_less_load_and_no_blame(railyard: Railyard, s3: Prefix,
                                                 gateways: list[Gateway], large: Path) -> None:
    def is_in_busy_spell(request: Request) -> bool:
        if not is_upload(request):
            return False
        upload_times.append(time.monotonic())
        return upload_times[-1] < upload_times[0] + 1.5

    upload_times: list[float] = []
    rules = [gateway.inject(faults.slow_down, is_in_busy_spell) for gateway in gateways]
    # SlowDown is not counted as a retry. The pauses between tries only grow on a slow machine.
    result = railyard.via(*gateways)("save", large, s3 / "box", "--retry-count=0")
    assert 0 < sum(rule.fired for rule in rules) <= 6 * 8
    assert sum(len(gateway.served(is_upload)) for gateway in gateways) == 8
    assert not re.search("SlowDown|503", "".join(result.health))


@pytest.mark.parametrize("when", [is_upload, is_complete, is_download])
def test_two_second_replies_are_no_failure(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                           large: Path, out: Path, when: Matcher) -> None:
    rules = [gateway.inject(faults.delay(2), when) for gateway in gateways]
    round_trip(railyard.via(*gateways), s3, large, out)
    assert any(rule.fired for rule in rules) and open_uploads(s3) == 0


def test_a_403_is_absence_only_if_a_listing_says_so(railyard: Railyard, s3: Prefix,
                                                    gateway: Gateway, small: Path,
                                                    out: Path) -> None:
    def hide_absence(request, forward):
        reply = forward(request)
        return error_reply(403, "AccessDenied") if reply.status == 404 else reply
    gateway.inject(hide_absence)
    railyard.via(gateway)("save", small, s3 / "box")
    railyard.via(gateway)("restore", s3 / "box", out)
    assert contents(out) == contents(small)

    gateway.reset()
    gateway.inject(faults.refuse(403, "AccessDenied"), lambda request: "/log/" in request.path)
    railyard.via(gateway).fails(Exit.DENIED, "restore", s3 / "box", out, "--if-exists")


@pytest.mark.parametrize("status, code", [(400, "ThrottlingException"),
                                          (403, "RequestTimeTooSkewed")])
def test_a_throttled_or_late_request_is_sent_again(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                                   small: Path, status: int, code: str) -> None:
    def refuse(request, forward):
        return faults.skew_clock(0)(request, lambda _: error_reply(status, code))
    rule = gateway.inject(refuse, is_upload, times=1)
    railyard.via(gateway).without_hedging()("save", small, s3 / "box")
    assert rule.fired == 1


def test_s3_express_is_refused_by_name(railyard: Railyard, gateway: Gateway, small: Path) -> None:
    assert "S3 Express" in railyard.via(gateway).fails(
        Exit.UNSUPPORTED, "save", small, "s3://data--use1-az4--x-s3/box")
