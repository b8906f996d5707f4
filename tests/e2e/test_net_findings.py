"""What net check makes of a store that refuses it, and what it leaves behind."""

import signal
import threading
from typing import Any

import pytest

from harness import faults
from harness.command import PATIENCE_S, Exit, Railyard
from harness.gateway import Forward, Gateway
from harness.messages import Reply, Request
from harness.net import check_with_clock_error
from harness.places import Prefix


def problems(railyard: Railyard, s3: Prefix) -> list[str]:
    report: Any = railyard.json("net", "check", s3 / "", code=Exit.FAILED)
    assert s3.paths() == []
    return [finding["problem"] for finding in report["findings"] if finding["fatal"]]


@pytest.mark.parametrize("status, code", [(404, "NoSuchBucket"), (403, "InvalidAccessKeyId")])
def test_the_one_endpoint_that_refuses_is_named(railyard: Railyard, s3: Prefix,
                                                gateways: list[Gateway], status: int,
                                                code: str) -> None:
    gateways[0].inject(faults.refuse(status, code))
    (problem,) = problems(railyard.via(*gateways[:2]), s3)
    assert gateways[0].url in problem and code in problem and gateways[1].url not in problem


def test_wrong_credentials_are_one_finding(railyard: Railyard, s3: Prefix,
                                           gateways: list[Gateway]) -> None:
    (problem,) = problems(railyard.via(*gateways).with_env(AWS_SECRET_ACCESS_KEY="wrong"), s3)
    assert "SignatureDoesNotMatch" in problem


def test_skew_is_measured_though_it_has_every_request_refused(railyard: Railyard, s3: Prefix,
                                                              gateway: Gateway) -> None:
    def an_hour_ahead(request: Request, forward: Forward) -> Reply:
        refuse = faults.refuse(403, "RequestTimeTooSkewed")
        return faults.skew_clock(3600)(request, lambda same: refuse(same, forward))

    gateway.inject(an_hour_ahead)
    report, error_s = check_with_clock_error(railyard.via(gateway), s3, Exit.FAILED)
    assert report["clock_skew_seconds"] == pytest.approx(-3600, abs=error_s)
    assert "behind" in report["findings"][0]["problem"] and report["findings"][0]["fatal"]


def test_an_interrupted_check_removes_its_objects(railyard: Railyard, s3: Prefix,
                                                  gateway: Gateway) -> None:
    started = threading.Event()

    def interrupt(request: Request, forward: Forward) -> Reply:
        reply = forward(request)
        assert s3.paths() and started.wait(PATIENCE_S)
        job.process.send_signal(signal.SIGINT)
        return reply

    gateway.inject(interrupt, lambda request: request.method == "PUT", times=1)
    job = railyard.via(gateway).start("net", "check", s3 / "")
    started.set()
    job.finish(Exit.INTERRUPTED)
    assert s3.paths() == []
