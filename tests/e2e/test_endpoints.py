"""Several gateways: how they are named, chosen, given up and taken back."""

import json
import math
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import faults
from harness.command import EXPIRING_TIMEOUT, Exit, Railyard
from harness.gateway import Forward, Gateway
from harness.messages import Reply, Request, is_data, is_download, is_upload
from harness.places import Prefix
from harness.trees import MIB, contents, make_tree, noise, totals

STRATEGIES = ["adaptive", "round_robin", "least_connections", "rank"]
VARIABLES = ["RAILYARD_ENDPOINTS", "S3_ENDPOINT_URIS", "S3_ENDPOINT_TEMPLATE", "S3_ENDPOINT_FILE",
             "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT"]


@pytest.fixture
def many(tmp_path: Path) -> Path:
    return make_tree(tmp_path / "many", {f"{i:03}": noise(100_000, i) for i in range(120)})


def in_use(gateways: list[Gateway]) -> list[bool]:
    return [gateway.bytes(is_data) > 0 for gateway in gateways]


@pytest.mark.parametrize("first", range(len(VARIABLES)), ids=VARIABLES)
def test_the_first_variable_that_is_set_wins(railyard: Railyard, s3: Prefix, tmp_path: Path,
                                             gateways: list[Gateway], first: int) -> None:
    s3.write("file", b"x")
    make_tree(tmp_path, {".aws/config": f"[default]\nendpoint_url = {gateways[1]}".encode()})
    variables: dict[str, str | None] = {"S3_ENDPOINT_URIS": None}
    for name in VARIABLES[first:]:
        variables[name] = url = gateways[0 if name == VARIABLES[first] else 1].url
        if name == "S3_ENDPOINT_FILE":
            variables[name] = str(make_tree(tmp_path, {"list": url.encode()}) / "list")
    railyard.with_env(**variables)("cat", s3 / "file")
    railyard.with_env(**variables)("cat", s3 / "file", "--endpoints", gateways[2].url)
    assert in_use(gateways) == [True, False, True, False]


def test_lists_as_people_write_them(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                    tmp_path: Path) -> None:
    a, b, c, d = gateways
    s3.write("file", b"x")
    make_tree(tmp_path, {"list": f"\ufeff# gateways\r\n{a}/ \r\n\r\n  {b},\r\n#{c}\r\n".encode()})
    listed = railyard.with_env(S3_ENDPOINT_URIS=None, S3_ENDPOINT_FILE="list", S3_ENDPOINT=d.url)
    ranged = railyard.via(f" {c}/ , http://127.0.0.{{1...1}}:{d.port},")
    for command, meant in ((listed, (a, b)), (ranged, (c, d))):
        shown = command.json("net", "show")["endpoints"]
        assert [endpoint["url"] for endpoint in shown] == [gateway.url for gateway in meant]
        assert command("cat", s3 / "file").stdout == b"x"
        assert any(in_use(list(meant)))


@pytest.mark.parametrize("strategy", STRATEGIES[:3])
def test_the_parts_of_one_file_go_over_every_gateway(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], large: Path, out: Path,
        strategy: str) -> None:
    """A save does not wait for a gateway that is late to be vetted, so its shares are a figure."""
    command = railyard.via(*gateways).without_hedging().with_env(RAILYARD_STRATEGY=strategy)
    command("save", large, s3 / "box")
    for gateway in gateways:
        gateway.throttle(MIB)
    job = command.start("--json", "restore", s3 / "box", out)
    job.wait_until(lambda: all(gateway.requests(is_download) for gateway in gateways))
    for gateway in gateways:
        gateway.throttle(math.inf)
    report = json.loads(job.finish().stdout)
    assert contents(out) == contents(large)
    assert {share["name"] for share in report["endpoints"]} == {each.url for each in gateways}


def test_round_robin_deals_evenly(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                  many: Path) -> None:
    command = railyard.via(*gateways).with_env(S3_LOAD_BALANCE_STRATEGY="round_robin")
    railyard("cp", "-r", many, s3 / "copy")
    command.without_hedging()("cp", "-r", s3 / "copy", "back")
    assert all(20 <= len(gateway.requests(is_download)) <= 40 for gateway in gateways)


@pytest.mark.parametrize("variable, rank", [
    ("RAILYARD_RANK", 0), ("RANK", 1), ("OMPI_COMM_WORLD_RANK", 6), ("SLURM_PROCID", 7)])
def test_rank_n_uses_endpoint_n_mod_count(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                          medium: Path, variable: str, rank: int) -> None:
    command = railyard.via(*gateways).without_hedging().with_env(**{variable: str(rank)})
    command("save", medium, s3 / "box", "--strategy", "rank")
    assert in_use(gateways) == [index == rank % 4 for index in range(4)]


def test_least_connections_gives_a_slow_gateway_less(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {f"{i}": noise(100_000, i) for i in range(400)})
    slow, fast = gateways[:2]
    railyard("cp", "-r", source, s3 / "copy")
    slow.hold(is_download, until=lambda: fast.pieces() > 300)
    railyard.via(slow, fast).without_hedging()("cp", "-r", s3 / "copy", "back",
                                               "--strategy=least_connections")
    assert slow.pieces() < fast.pieces() / 3


@pytest.mark.parametrize("strategy, trouble", [
    *((strategy, "hangs") for strategy in STRATEGIES), ("adaptive", "errs"), ("rank", "errs"),
    ("rank", "refuses"), ("round_robin", "drops"), ("least_connections", "refuses")])
def test_every_strategy_fails_over(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                   medium: Path, out: Path, strategy: str, trouble: str) -> None:
    bad, good = gateways[:2]
    if trouble == "refuses":
        bad.close()
    elif trouble == "hangs":
        bad.hang(is_data)
    else:
        bad.inject(faults.drop if trouble == "drops" else faults.internal_error)
    # The timeout outlasts the test, so only a hedge gets past a gateway that hangs. If a busy
    # machine has used up the hedges, the next comes after a third of the timeout.
    command = railyard.via(bad, good).with_env(RAILYARD_STRATEGY=strategy,
                                               RAILYARD_TRANSACTION_TIMEOUT="150")
    command("save", medium, s3 / "box")
    command("restore", s3 / "box", out)
    assert contents(out) == contents(medium)


def test_a_sick_gateway_is_named_spared_and_taken_back(
        railyard: Railyard, s3: Prefix, new_gateway: Callable[..., Gateway], many: Path,
        dead_port: int) -> None:
    good = new_gateway()
    good.throttle(MIB / 4)
    # With little memory, most files are still waiting when the gateway heals.
    job = railyard.via(f"http://127.0.0.1:{dead_port}", good).start("save", many, s3 / "box",
                                                                    "--memory=32M")
    job.wait_until(lambda: len(good.served(is_upload)) > 0)
    healed = new_gateway(port=dead_port)
    job.wait_until(lambda: healed.served(is_upload))
    good.reset()
    notices = [line for line in job.finish().health if healed.url in line]
    assert "is sick" in notices[0] and any("is healthy again" in line for line in notices)


def test_a_failing_gateway_is_rated_sick_unless_health_is_off(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], many: Path) -> None:
    def notices(sensitivity: str) -> str:
        result = railyard.via(bad, good)("cp", "-r", s3 / "copy", sensitivity, "--strategy",
                                         "round_robin", "--health-sensitivity", sensitivity)
        return "".join(result.health)

    railyard("cp", "-r", many, s3 / "copy")
    bad, good = gateways[:2]
    bad.inject(faults.drop, is_download)
    assert bad.url in notices("100") and notices("0") == ""


def test_when_all_are_dead_the_message_says_what_was_tried(
        railyard: Railyard, gateways: list[Gateway], small: Path) -> None:
    refusing, silent = gateways[:2]
    refusing.close()
    silent.hang()
    message = railyard.via(refusing, silent).fails(Exit.UNAVAILABLE, "save", small, "s3://lab/box",
                                                   EXPIRING_TIMEOUT)
    assert refusing.url in message and silent.url in message


def test_a_save_names_a_gateway_that_serves_other_objects(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], many: Path, out: Path) -> None:
    stranger = gateways[2]
    stranger.inject(faults.serve_other_objects(s3.prefix))
    # A gateway that is late to answer is asked again, but only while there are files to begin.
    for gateway in gateways:
        gateway.throttle(MIB / 8)
    result = railyard.via(*gateways).without_timeout()("save", many, s3 / "box", "--memory=16M",
                                                       code=None)
    assert stranger.url in result.stderr
    if result.code == Exit.OK:
        railyard("restore", s3 / "box", out)
        assert contents(out) == contents(many)
    else:
        assert railyard.version_names(s3 / "box") == []


@pytest.mark.parametrize("position", [0, 2])
def test_a_restore_names_a_gateway_that_serves_other_objects(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], many: Path, out: Path,
        position: int) -> None:
    railyard("save", many, s3 / "box")
    stranger = gateways[position]
    stranger.inject(faults.serve_other_objects(s3.prefix))
    result = railyard.via(*gateways)("restore", s3 / "box", out, "--if-exists", code=None)
    assert stranger.url in result.stderr
    assert result.code != Exit.OK or contents(out) == contents(many)


def test_a_silent_gateway_confirms_no_absence(railyard: Railyard, s3: Prefix, small: Path,
                                              gateways: list[Gateway], out: Path) -> None:
    railyard("save", small, s3 / "box")
    stranger, silent = gateways[:2]
    stranger.inject(faults.serve_other_objects(s3.prefix))
    silent.hang()
    # No request is meant to succeed, so the timeout may be short.
    command = railyard.via(stranger, silent).with_env(RAILYARD_HEALTH_SENSITIVITY="0",
                                                      RAILYARD_TRANSACTION_TIMEOUT="1")
    command("restore", s3 / "box", out, "--if-exists", "--strategy=rank", code=Exit.UNAVAILABLE)


def test_a_gateway_is_vetted_by_an_object_that_a_failed_one_has_shown(
        railyard: Railyard, s3: Prefix, small: Path, gateways: list[Gateway]) -> None:
    def drop_absent_records(request: Request, forward: Forward) -> Reply:
        reply = forward(request)
        if reply.status == 404 and "/.railyard/log/" in request.path:
            raise ConnectionAbortedError
        return reply

    railyard("save", small, s3 / "box", "--name", "v1")
    gateways[0].inject(drop_absent_records)
    command = railyard.via(*gateways[:2]).with_env(RAILYARD_STRATEGY="rank")
    assert command.version_names(s3 / "box") == ["v1"]


def test_nothing_but_a_hedged_request_is_sent_twice(railyard: Railyard, s3: Prefix, large: Path,
                                                    gateways: list[Gateway], out: Path) -> None:
    command = railyard.via(*gateways).without_hedging()
    saved = command("save", large, s3 / "box")
    restored = command("restore", s3 / "box", out)
    assert saved.stderr == restored.stderr == ""
    assert sum(gateway.bytes() for gateway in gateways) < 1.02 * 2 * totals(large)[1]
