"""What is sent again, and the advice for what is not, from a store or from a proxy."""

import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.crew import Crew
from harness.gateway import Fault, Forward, Gateway
from harness.messages import Reply, Request, error_reply, is_upload
from harness.needs import need_namespaces
from harness.places import Prefix
from harness.trees import contents, make_tree


def page(status: int, title: str) -> Fault:
    body = f"<html><head><TITLE>{title}</TITLE></head><body>...</body></html>".encode()
    return lambda request, forward: Reply(status, {"content-type": "text/html"}, body)


@pytest.mark.parametrize("fault, code, advice", [
    (page(413, "Too Large"), Exit.FAILED, "client_max_body_size"),
    (faults.refuse(400, "EntityTooLarge"), Exit.FAILED, "limits the size"),
    (page(407, "Who?"), Exit.DENIED, "USER:PASSWORD@"),
    (page(403, "Blocked by policy"), Exit.DENIED, "(Blocked by policy); that is not a reply of S3"),
    (page(405, "Not Allowed"), Exit.FAILED, "not a reply of S3"),
    (page(511, "Welcome"), Exit.DENIED, "log in"),
    (faults.refuse(400, "KMS.DisabledException"), Exit.DENIED, "KMS key"),
    (faults.refuse(501, "NotImplemented"), Exit.UNSUPPORTED, "lacks this kind of request"),
])
def test_advice_fits_the_reply(railyard: Railyard, s3: Prefix, gateway: Gateway, small: Path,
                               fault: Fault, code: Exit, advice: str) -> None:
    gateway.inject(fault, is_upload)
    message = railyard.via(gateway).fails(code, "cp", small / "weights", s3 / "file")
    assert advice in message and "check the credentials" not in message


@pytest.mark.parametrize("status, code", [
    (400, "KMS.ThrottlingException"), (400, "LimitExceededException"),
    (400, "XAmzContentSHA256Mismatch"), (403, "RequestTimeTooSkewed"), (400, "RequestExpired")])
def test_what_the_sdks_retry_is_sent_again(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                           small: Path, status: int, code: str) -> None:
    rule = gateway.inject(faults.refuse(status, code), is_upload, times=1)
    railyard.via(gateway)("cp", small / "weights", s3 / "file")
    assert rule.fired and s3.read("file") == (small / "weights").read_bytes()


@pytest.fixture
def closed_proxy() -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def refuse(self) -> None:
            self.send_error(407)

        do_CONNECT = do_GET = do_HEAD = refuse

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_a_login(railyard: Railyard, closed_proxy: str, tmp_path: Path,
                                    scheme: str) -> None:
    """Only the proxy knows the store's name, and no name server is asked for it."""
    need_namespaces()
    etc = make_tree(tmp_path / "etc", {"nsswitch.conf": b"hosts: files\n"})
    script = f'mount --bind {etc}/nsswitch.conf /etc/nsswitch.conf && exec "$@"'
    command = railyard.under("unshare", "--mount", "sh", "-c", script, "sh")
    message = command.via(f"{scheme}://store.test").with_env(all_proxy=closed_proxy).fails(
        Exit.DENIED, "cat", "s3://lab/file")
    assert "the proxy wants a login" in message and "hunter2" not in message


@pytest.mark.parametrize("bucket, reason", [
    ("arn:aws:s3:us-east-1:123456789012:accesspoint", "ARN"), ("a--usw2-az1--x-s3", "S3 Express")])
def test_a_bucket_that_cannot_work_is_refused_by_name(railyard: Railyard, bucket: str,
                                                      reason: str) -> None:
    assert reason in railyard.fails(Exit.UNSUPPORTED, "net", "check", f"s3://{bucket}/name")


def test_a_store_that_takes_one_write_a_second_to_a_key(railyard: Railyard, s3: Prefix, out: Path,
                                                        gateway: Gateway, medium: Path) -> None:
    written: dict[str, float] = {}

    def limit(request: Request, forward: Forward) -> Reply:
        if time.monotonic() < written.get(request.path, -1) + 1:
            return error_reply(429, "TooManyRequests")
        reply = forward(request)
        if reply.status == 200:
            written[request.path] = time.monotonic()
        return reply

    gateway.inject(limit, lambda request: request.method == "PUT" and not request.query)
    Crew(railyard.via(gateway), "save", medium, s3 / "box").succeeds()
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(medium)
