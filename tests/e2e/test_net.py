"""net show and net check, on loopback. test_lab.py has what needs several rails."""

from typing import Any

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.net import check_with_clock_error
from harness.places import Prefix


def finding_about(word: str, report: Any) -> Any:
    """The gravest: a busy machine may add that a path is slow."""
    finding = max((each for each in report["findings"] if word in each["problem"]),
                  key=lambda each: each["fatal"])
    assert finding["fix"]
    return finding


def test_show_tells_where_each_setting_came_from(railyard: Railyard, gateway: Gateway) -> None:
    command = railyard.via(gateway).with_env(RAILYARD_MEMORY="64MiB")
    view = command.json("net", "show", "--retry-count", "3")
    settings = {each["name"]: (each["value"], each["origin"]) for each in view["settings"]}
    assert settings["retry-count"] == ("3", "--retry-count")
    assert settings["memory"] == ("64MiB", "RAILYARD_MEMORY")
    assert settings["strategy"] == ("adaptive", "default")
    assert settings["endpoints"][1] == "S3_ENDPOINT_URIS"

    text = command("net", "show", "s3://lab").text
    assert gateway.url in text
    assert ["memory", "RAILYARD_MEMORY", "64MiB"] in [line.split() for line in text.splitlines()]
    assert gateway.requests() == []


def test_show_expands_ranges(railyard: Railyard) -> None:
    view = railyard.via("http://127.0.0.{1..2}:90{09...10}").json("net", "show")
    assert [endpoint["url"] for endpoint in view["endpoints"]] == [
        f"http://127.0.0.{host}:{port}" for host in (1, 2) for port in (9009, 9010)]


def test_check_of_a_sound_store(railyard: Railyard, each_s3: Prefix,
                                gateways: list[Gateway]) -> None:
    report, error_s = check_with_clock_error(railyard.via(*gateways[:2]), each_s3, Exit.OK)
    assert [path["endpoint"] for path in report["paths"]] == [each.url for each in gateways[:2]]
    for path in report["paths"]:
        assert path["error"] is None and path["latency_seconds"] > 0
        assert path["up_bytes_per_second"] > 0 and path["down_bytes_per_second"] > 0
    assert report["same_objects"] and report["create_if_absent"] and report["checks_md5"]
    assert report["checks_crc32c"] == (each_s3.server.name == "minio")
    assert abs(report["clock_skew_seconds"]) <= error_s
    assert not any(finding["fatal"] for finding in report["findings"])
    assert each_s3.paths() == []


def test_check_names_the_endpoint_that_serves_other_objects(railyard: Railyard, s3: Prefix,
                                                            gateways: list[Gateway]) -> None:
    stranger = gateways[0]
    stranger.inject(faults.serve_other_objects(s3.prefix))
    report = railyard.via(*gateways[:3]).json("net", "check", s3 / "", code=Exit.FAILED)
    assert report["same_objects"] is False and finding_about(stranger.url, report)["fatal"]


def test_check_finds_a_store_without_create_if_absent(railyard: Railyard, s3: Prefix,
                                                      gateway: Gateway) -> None:
    gateway.inject(faults.ignore_conditions)
    result = railyard.via(gateway)("net", "check", s3 / "", code=Exit.FAILED)
    assert "honours create-if-absent no" in " ".join(result.text.split())
    assert "\nerror: " in result.text and "\n  fix: " in result.text


def test_check_shows_a_dead_endpoint(railyard: Railyard, s3: Prefix,
                                     gateways: list[Gateway]) -> None:
    alive, dead = gateways[:2]
    dead.close()
    text = railyard.via(alive, dead)("net", "check", s3 / "").text
    cells = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert cells[alive.url][1] == "ms" and cells[dead.url] == ["failed"]
    assert railyard.via(dead)("net", "check", s3 / "", "--transaction-timeout", "1", code=None).code


def test_check_finds_clock_skew(railyard: Railyard, s3: Prefix, gateway: Gateway) -> None:
    gateway.inject(faults.skew_clock(600))
    report, error_s = check_with_clock_error(railyard.via(gateway), s3, None)
    assert abs(report["clock_skew_seconds"] + 600) <= error_s
    assert finding_about("clock", report)


def test_check_finds_a_loopback_endpoint_in_a_job_of_several_nodes(railyard: Railyard,
                                                                   s3: Prefix) -> None:
    job = railyard.with_env(SLURM_PROCID="0", SLURM_NTASKS="8", SLURM_NNODES="4")
    assert finding_about("loopback", job.json("net", "check", s3 / "", code=None))
