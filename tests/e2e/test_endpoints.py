"""Several gateways: how they are named, chosen, given up and taken back."""

from collections.abc import Callable
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_data, is_download, is_upload
from harness.places import Prefix
from harness.timing import unless_disturbed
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
                                    many: Path, tmp_path: Path) -> None:
    a, b, c, d = gateways
    make_tree(tmp_path, {"list": f"\ufeff# gateways\r\n{a}/ \r\n\r\n  {b},\r\n#{c}\r\n".encode()})
    copy = ("cp", "-r", str(many), "--strategy", "round_robin")
    listed = railyard.with_env(S3_ENDPOINT_URIS=None, S3_ENDPOINT_FILE="list", S3_ENDPOINT=d.url)
    listed(*copy, s3 / "first")
    with unless_disturbed():
        assert in_use(gateways) == [True, True, False, False]
    railyard.via(f" {c}/ , http://127.0.0.{{1...1}}:{d.port},")(*copy, s3 / "second")
    with unless_disturbed():
        assert all(in_use(gateways))


@pytest.mark.parametrize("strategy", STRATEGIES[:3])
def test_the_parts_of_one_file_go_over_every_gateway(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], large: Path, out: Path,
        strategy: str) -> None:
    for gateway in gateways:
        gateway.throttle(30 * MIB)
    command = railyard.via(*gateways).with_env(RAILYARD_STRATEGY=strategy)
    report = command.json("save", large, s3 / "box")
    command("restore", s3 / "box", out)
    assert contents(out) == contents(large)
    with unless_disturbed():
        assert all(gateway.bytes(is_upload) and gateway.bytes(is_download) for gateway in gateways)
        assert {share["name"] for share in report["endpoints"]} == {each.url for each in gateways}


def test_round_robin_deals_evenly(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                  many: Path) -> None:
    command = railyard.via(*gateways).with_env(S3_LOAD_BALANCE_STRATEGY="round_robin")
    command("cp", "-r", many, s3 / "copy")
    with unless_disturbed():
        assert all(20 <= len(gateway.requests(is_upload)) <= 40 for gateway in gateways)


@pytest.mark.parametrize("variable, rank", [
    ("RAILYARD_RANK", 0), ("RANK", 1), ("OMPI_COMM_WORLD_RANK", 6), ("SLURM_PROCID", 7)])
def test_rank_n_uses_endpoint_n_mod_count(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                          medium: Path, variable: str, rank: int) -> None:
    command = railyard.via(*gateways).with_env(**{variable: str(rank)})
    command("save", medium, s3 / "box", "--strategy", "rank")
    with unless_disturbed():
        assert in_use(gateways) == [index == rank % 4 for index in range(4)]


@pytest.mark.parametrize("strategy", ["adaptive", "least_connections"])
def test_a_slow_gateway_gets_less(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                  tmp_path: Path, strategy: str) -> None:
    source = make_tree(tmp_path / "source", {f"{i}": noise(100_000, i) for i in range(400)})
    slow, fast = gateways[:2]
    slow.throttle(MIB)
    railyard.via(slow, fast)("cp", "-r", source, s3 / "copy", "--strategy", strategy)
    with unless_disturbed():
        assert slow.bytes(is_upload) < fast.bytes(is_upload) / 3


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
    # With so long a timeout, only a race gets past a gateway that hangs.
    command = railyard.via(bad, good).with_env(RAILYARD_STRATEGY=strategy,
                                               RAILYARD_TRANSACTION_TIMEOUT="600")
    command("save", medium, s3 / "box")
    command("restore", s3 / "box", out)
    assert contents(out) == contents(medium)


def test_a_sick_gateway_is_named_spared_and_taken_back(
        railyard: Railyard, s3: Prefix, new_gateway: Callable[..., Gateway], many: Path,
        dead_port: int) -> None:
    good = new_gateway()
    good.throttle(2 * MIB)
    job = railyard.via(f"http://127.0.0.1:{dead_port}", good).start("save", many, s3 / "box")
    job.wait_until(lambda: len(good.served(is_upload)) > 0)
    healed = new_gateway(port=dead_port)
    job.wait_until(lambda: healed.served(is_upload))
    good.reset()
    notices = job.finish().health
    with unless_disturbed():
        assert 2 <= len(notices) <= 12
        assert all(healed.url in line and good.url not in line for line in notices)


def test_health_spares_a_failing_gateway_unless_it_is_off(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], many: Path) -> None:
    def failures(sensitivity: str) -> int:
        bad.reset()
        rule = bad.inject(faults.drop, is_upload)
        railyard.via(bad, good)("cp", "-r", many, s3 / sensitivity, "--strategy", "round_robin",
                                "--health-sensitivity", sensitivity)
        return rule.fired

    bad, good = gateways[:2]
    spared, unspared = failures("100"), failures("0")
    with unless_disturbed():
        assert spared < unspared


def test_when_all_are_dead_the_message_says_what_was_tried(
        railyard: Railyard, gateways: list[Gateway], small: Path) -> None:
    refusing, silent = gateways[:2]
    refusing.close()
    silent.hang()
    message = railyard.via(refusing, silent).fails(Exit.UNAVAILABLE, "save", small, "s3://lab/box",
                                                   "--transaction-timeout", "2")
    with unless_disturbed():
        assert refusing.url in message and silent.url in message


def test_a_save_names_a_gateway_that_serves_other_objects(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], many: Path, out: Path) -> None:
    stranger = gateways[2]
    stranger.inject(faults.serve_other_objects(s3.prefix))
    result = railyard.via(*gateways)("save", many, s3 / "box", code=None)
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


def test_without_faults_nothing_is_sent_twice(railyard: Railyard, s3: Prefix, large: Path,
                                              gateways: list[Gateway], out: Path) -> None:
    saved = railyard.via(*gateways)("save", large, s3 / "box")
    restored = railyard.via(*gateways)("restore", s3 / "box", out)
    assert saved.stderr == restored.stderr == ""
    with unless_disturbed():
        assert saved.health == restored.health == []
        assert sum(gateway.bytes() for gateway in gateways) < 1.02 * 2 * totals(large)[1]
