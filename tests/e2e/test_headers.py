"""--header: encryption, storage classes and requester-pays."""

import base64
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Forward, Gateway
from harness.messages import Reply, Request, error_reply, is_initiate, is_probe
from harness.needs import need
from harness.places import Prefix
from harness.python import Python
from harness.trees import contents, noise
from lab import testbed

ENCRYPTION = "x-amz-server-side-encryption"
CUSTOMER_KEY = f"{ENCRYPTION}-customer-key"
KEY, OTHER_KEY = (base64.b64encode(noise(32, seed)).decode() for seed in range(2))


def makes_object(request: Request) -> bool:
    return is_initiate(request) or (request.method == "PUT" and not request.query)


def is_signed(request: Request, header: str) -> bool:
    names = request.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0]
    return header in names.split(";")


@pytest.fixture(scope="module")
def secure_server() -> Iterator[testbed.Server]:
    """Servers take a customer's key only over TLS."""
    need(shutil.which("minio") is not None, "minio")
    with testbed.minio_server(tls=True) as server:
        yield server


def test_a_bucket_that_demands_encryption_and_a_payer(railyard: Railyard, s3: Prefix, out: Path,
                                                      gateway: Gateway, medium: Path) -> None:
    def as_aws_does(request: Request, forward: Forward) -> Reply:
        if ENCRYPTION in request.headers and not makes_object(request):
            return error_reply(400, "InvalidArgument")
        demanded = ["x-amz-request-payer", *[ENCRYPTION] * makes_object(request)]
        if not all(is_signed(request, header) for header in demanded):
            return error_reply(403, "AccessDenied")
        return forward(request.without(ENCRYPTION).signed())

    gateway.inject(as_aws_does, lambda request: not is_probe(request))
    command = railyard.via(gateway)
    assert "x-amz-request-payer: requester" in command.fails(Exit.DENIED, "ls", s3 / "")
    paying = command.with_env(RAILYARD_HEADER="x-amz-request-payer: requester")
    assert f"{ENCRYPTION}: AES256" in paying.fails(Exit.DENIED, "save", medium, s3 / "box")

    command("save", medium, s3 / "box", "--header", "X-Amz-Request-Payer:requester",
            f"--header={ENCRYPTION}: aws:kms")
    both = command.with_env(RAILYARD_HEADER=f"x-amz-request-payer: requester\n{ENCRYPTION}: AES256")
    both("restore", s3 / "box", out)
    assert contents(out) == contents(medium)
    both("net", "check", s3 / "check")


@pytest.mark.parametrize("flags", [[], ["--pack"]], ids=["plain", "packed"])
def test_an_archive_class_leaves_the_records_readable(railyard: Railyard, s3: Prefix, out: Path,
                                                      gateway: Gateway, sharded: Path,
                                                      flags: list[str]) -> None:
    archived = set()

    def archive(request: Request, forward: Forward) -> Reply:
        if request.method == "GET" and request.path in archived:
            return error_reply(403, "InvalidObjectState")
        if request.headers.get("x-amz-storage-class") == "GLACIER":
            archived.add(request.path)
        return forward(request.without("x-amz-storage-class").signed())

    gateway.inject(archive, lambda request: not is_probe(request))
    command = railyard.via(gateway).with_env(RAILYARD_HEADER="x-amz-storage-class: GLACIER")
    command("save", sharded, s3 / "box", "--name", "v1", *flags)
    data = [path for path in s3.paths() if "/objects/" in path or path.startswith("box/v1/")]
    assert {path.partition(s3.prefix + "/")[2] for path in archived} == set(data) != set()

    assert "weights" in command("ls", s3 / "box", "--name", "v1").text
    message = command("restore", s3 / "box", out, code=Exit.DENIED).message
    assert "it is archived" in message and "credentials" not in message


def test_a_customers_key(railyard: Railyard, secure_server: testbed.Server, medium: Path,
                         out: Path) -> None:
    keyless = railyard.with_env(**secure_server.environment)
    keyed = keyless.with_env(RAILYARD_HEADER=f"{CUSTOMER_KEY}: {KEY}")
    keyed("save", medium, "s3://lab/box", "--name", "v1")
    keyed("restore", "s3://lab/box", out)
    assert contents(out) == contents(medium)
    keyed("cp", "-r", "s3://lab/box/v1", "listed")
    assert contents(out.with_name("listed")) == contents(medium)

    assert CUSTOMER_KEY in keyless.fails(Exit.DENIED, "cat", "s3://lab/box/v1/meta/config")
    message = keyless.fails(Exit.DENIED, "restore", "s3://lab/box", "other", "--if-exists",
                            "--header", f"{CUSTOMER_KEY}: {OTHER_KEY}")
    assert "customer's key" in message and OTHER_KEY not in message

    keyless("cp", medium / "weights", "s3://lab/open")
    keyed("cp", "s3://lab/open", "s3://lab/closed")
    assert keyed("cat", "s3://lab/closed").stdout == (medium / "weights").read_bytes()
    keyless.fails(Exit.DENIED, "cat", "s3://lab/closed")


def test_secrets_are_not_printed(railyard: Railyard, s3: Prefix, gateway: Gateway) -> None:
    def quote_key(request: Request, forward: Forward) -> Reply:
        reply = error_reply(400, "InvalidArgument")
        return Reply(400, reply.headers, reply.body.replace(b"On purpose", KEY.encode()))

    gateway.inject(quote_key)
    command = railyard.via(gateway).with_env(
        RAILYARD_HEADER=f"{CUSTOMER_KEY}: {KEY}\nx-token: hunter2\nx-amz-storage-class: COLD")
    shown = command("net", "show").text
    assert "x-amz-storage-class: COLD" in shown and "hunter2" not in shown
    said = command("cat", s3 / "file", code=None).message
    assert "InvalidArgument" in said and KEY not in shown + said


@pytest.mark.parametrize("variables, query, named", [
    ({"RAILYARD_HEADER": f"{CUSTOMER_KEY}: {KEY}"}, "", CUSTOMER_KEY),
    ({"AWS_SESSION_TOKEN": KEY}, "", "session token"),
    ({"RAILYARD_HEADER": f"x-token: {KEY}"}, "X-Amz-Signature=a&X-Amz-SignedHeaders=x-token",
     "x-token"),
], ids=["key", "token", "presigned"])
def test_a_secret_follows_no_redirect_to_another_host(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], variables: dict[str, str],
        query: str, named: str) -> None:
    def send_elsewhere(request: Request, forward: Forward) -> Reply:
        mark = "&" if request.query else "?"
        return Reply(307, {"location": other.url + request.target + (query and mark + query)})

    router, other = gateways[:2]
    router.inject(send_elsewhere, lambda request: not is_probe(request))
    message = railyard.via(router).with_env(**variables).fails(Exit.DENIED, "cat", s3 / "file")
    assert named in message and other.url in message and KEY not in message
    assert other.requests() == []


def test_a_session_token_follows_a_redirect_to_an_endpoint(railyard: Railyard, s3: Prefix,
                                                           gateways: list[Gateway]) -> None:
    s3.write("file", b"x")
    router, other = gateways[:2]
    router.inject(faults.redirect(other.url), lambda request: not is_probe(request))
    other.inject(faults.demand_token(KEY.__eq__), lambda request: not is_probe(request))
    command = railyard.via(router, other).with_env(AWS_SESSION_TOKEN=KEY, RAILYARD_RANK="0")
    assert command.without_hedging()("cat", s3 / "file", "--strategy=rank").stdout == b"x"


def test_a_header_that_the_store_refuses_is_named(railyard: Railyard, each_s3: Prefix,
                                                  small: Path) -> None:
    assert "--header adds: x-amz-storage-class" in railyard.fails(
        Exit.INVALID, "cp", small / "weights", each_s3 / "file", "--header",
        "x-amz-storage-class: NO_SUCH")


def test_check_sends_the_headers_of_a_file_but_no_lock(railyard: Railyard, s3: Prefix,
                                                       gateway: Gateway) -> None:
    gateway.inject(faults.refuse(400, "InvalidStorageClass"),
                   lambda each: "x-amz-storage-class" in each.headers)
    command = railyard.via(gateway).with_env(
        RAILYARD_HEADER="x-amz-storage-class: NO_SUCH\nx-amz-object-lock-legal-hold: ON")
    findings = command.json("net", "check", s3 / "", code=Exit.FAILED)["findings"]
    refused = [each["problem"] for each in findings if "x-amz-storage-class" in each["fix"]]
    assert [problem.partition(" fails")[0] for problem in refused] == [
        "an upload of a file", "an upload in parts"]
    assert not gateway.requests(lambda each: "x-amz-object-lock-legal-hold" in each.headers)
    assert s3.paths() == []


def test_encryption_that_the_store_lacks_is_named(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                                  small: Path) -> None:
    gateway.inject(faults.refuse(501, "NotImplemented"), lambda each: ENCRYPTION in each.headers)
    assert f"--header adds: {ENCRYPTION}" in railyard.via(gateway).fails(
        Exit.INVALID, "save", small, s3 / "box", "--header", f"{ENCRYPTION}: AES256")


def test_an_encoding_outlasts_that_of_the_upload(railyard: Railyard, each_s3: Prefix,
                                                 small: Path) -> None:
    railyard("cp", small / "weights", each_s3 / "file", "--header", "content-encoding: br")
    url = f"{each_s3.server.url}/{testbed.BUCKET}/{each_s3.prefix}/file"
    assert b"content-encoding: br\r" in subprocess.check_output(
        [*testbed.SIGNED_CURL, "--head", url]).lower()


def test_python_takes_a_list(python: Python, s3: Prefix, gateway: Gateway, small: Path) -> None:
    python.via(gateway)("""
        railyard.copy(args[0], args[1], header=["cache-control: public, max-age=1", "x-a: b"])
    """, small / "weights", s3 / "file")
    put = gateway.requests(lambda each: each.method == "PUT" and each.path.endswith("/file"))[0]
    assert (put.headers["cache-control"], put.headers["x-a"]) == ("public, max-age=1", "b")
