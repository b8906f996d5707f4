"""Roles, web identities, containers and instances. Every service's address is on loopback."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import faults
from harness.command import PATIENCE_S, Exit, Railyard
from harness.credential_services import (CONTAINER_PATH, INSTANCE_ROLE, INSTANCE_ROLES_PATH,
                                         INSTANCE_TOKEN_PATH, Answer, CredentialServices,
                                         sts_error)
from harness.gateway import Gateway
from harness.messages import is_upload
from harness.places import Place, Prefix
from harness.tls import certify
from harness.trees import contents, make_tree
from lab.testbed import ACCESS_KEY, SECRET_KEY

ARN = "arn:aws:iam::123456789012:role/trainer"
KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
OWN_SOURCE = f"[default]\nrole_arn = {ARN}\nsource_profile = default\n{KEYS}"
WEB_TOKEN = "private.web+token/=&1"


@pytest.fixture
def services() -> Iterator[CredentialServices]:
    with closing(CredentialServices()) as started:
        yield started


@pytest.fixture
def tokens(gateway: Gateway) -> list[str]:
    """The session tokens that have reached the gateway, which takes any."""
    seen: list[str] = []
    gateway.inject(faults.demand_token(lambda token: seen.append(token) is None))
    return seen


@pytest.fixture
def keyless(railyard: Railyard, s3: Prefix, gateway: Gateway, services: CredentialServices,
            tmp_path: Path) -> Railyard:
    """Has no credentials, an object "file" to read, and a web identity's token in "token"."""
    s3.write("file", b"hello")
    (tmp_path / "token").write_text(f"{WEB_TOKEN}\n")
    return railyard.via(gateway).with_env(
        AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, AWS_ENDPOINT_URL_STS=services.url,
        AWS_EC2_METADATA_SERVICE_ENDPOINT=services.url, AWS_METADATA_SERVICE_TIMEOUT="120")


def configure(command: Railyard, config: str) -> None:
    make_tree(Path(command.environment["HOME"]), {".aws/config": config.encode()})


def in_pod(command: Railyard) -> Railyard:
    return command.with_env(AWS_WEB_IDENTITY_TOKEN_FILE="token", AWS_ROLE_ARN=ARN)


def in_container(command: Railyard) -> Railyard:
    mock = command.environment["AWS_ENDPOINT_URL_STS"]
    return command.with_env(AWS_CONTAINER_CREDENTIALS_FULL_URI=mock + CONTAINER_PATH)


def on_instance(command: Railyard) -> Railyard:
    assert command.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"].startswith("http://127.0.0.1:")
    return command.with_env(AWS_EC2_METADATA_DISABLED=None)


def test_a_real_sts_issues_credentials_that_its_store_takes(
        railyard: Railyard, new_place: Callable[[str], Place], medium: Path, out: Path) -> None:
    place = new_place("minio")
    assert isinstance(place, Prefix)
    command = railyard.via(place.server.url).with_env(
        AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, AWS_ENDPOINT_URL=place.server.url)
    configure(command, OWN_SOURCE + "duration_seconds = 900\nexternal_id = a b&c=é\n")
    command("save", medium, place / "box")
    command("restore", place / "box", out)
    assert contents(out) == contents(medium)

    configure(command, OWN_SOURCE.replace(SECRET_KEY, "wrong"))
    message = command.fails(Exit.DENIED, "versions", place / "box")
    assert ARN in message and "may assume it" in message


def test_a_chain_of_roles(keyless: Railyard, s3: Prefix, services: CredentialServices,
                          tokens: list[str]) -> None:
    configure(keyless, f"[default]\nrole_arn = {ARN}\nsource_profile = hub\nexternal_id = a&b=c d\n"
                       "role_session_name = run42\nduration_seconds = 7200\n"
                       "[profile hub]\nrole_arn = hub\nsource_profile = user\n"
                       f"[profile user]\n{KEYS}")
    assert keyless("cat", s3 / "file").stdout == b"hello"
    first, second = services.asked
    assert first.form["RoleArn"] == "hub" and first.form["RoleSessionName"].startswith("railyard-")
    assert "/us-east-1/sts/aws4_request" in first.headers["authorization"]
    assert second.form == {"Action": "AssumeRole", "Version": "2011-06-15", "RoleArn": ARN,
                           "ExternalId": "a&b=c d", "RoleSessionName": "run42",
                           "DurationSeconds": "7200"}
    assert second.headers["x-amz-security-token"] == "sts-1"
    assert set(tokens) == {"sts-2"}


@pytest.mark.parametrize("source, token", [
    ("Environment", "variable"), ("EcsContainer", "container-1"),
    ("Ec2InstanceMetadata", "instance-1")])
def test_a_role_with_a_credential_source(keyless: Railyard, s3: Prefix, tokens: list[str],
                                         services: CredentialServices, source: str,
                                         token: str) -> None:
    configure(keyless, f"[profile role]\nrole_arn = {ARN}\ncredential_source = {source}\n")
    assert source in keyless.fails(Exit.DENIED, "cat", s3 / "file", "--profile=role")
    assert services.asked == []

    on_instance(in_container(keyless)).with_env(
        AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="secret",
        AWS_SESSION_TOKEN="variable")("cat", s3 / "file", "--profile=role")
    assert services.asked[-1].headers["x-amz-security-token"] == token
    assert set(tokens) == {services.issued[-1]}


def test_the_order_is_that_of_the_aws_cli(keyless: Railyard, s3: Prefix, tokens: list[str],
                                          services: CredentialServices) -> None:
    def used(command: Railyard, *flags: str) -> str:
        command("cat", s3 / "file", *flags)
        return tokens[-1].split("-")[0]

    command = on_instance(keyless)
    assert used(command) == "instance"
    command = in_container(command)
    assert used(command) == "container"
    configure(command, f"[default]\n{KEYS}aws_session_token = profile\n")
    assert used(command) == "profile"
    command = in_pod(command).with_env(AWS_PROFILE="default")
    assert used(command) == "sts" and "WebIdentityToken" in services.asked[-1].form
    assert used(command, "--profile=default") == "profile"
    configure(command, OWN_SOURCE)
    assert used(command) == "sts" and services.asked[-1].form["Action"] == "AssumeRole"
    assert used(command.with_env(AWS_ACCESS_KEY_ID=ACCESS_KEY, AWS_SECRET_ACCESS_KEY=SECRET_KEY,
                                 AWS_SESSION_TOKEN="variable")) == "variable"


def test_a_web_identity_in_a_source_profile(keyless: Railyard, s3: Prefix, tokens: list[str],
                                            services: CredentialServices) -> None:
    configure(keyless, f"[default]\nrole_arn = {ARN}\nsource_profile = pod\n[profile pod]\n"
                       "role_arn = pod\nweb_identity_token_file = token\nrole_session_name = me\n")
    keyless.with_env(AWS_ROLE_ARN="other")("cat", s3 / "file")
    assert services.asked[0].form == {
        "Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15", "RoleArn": "pod",
        "RoleSessionName": "me", "WebIdentityToken": WEB_TOKEN}
    assert "authorization" not in services.asked[0].headers
    assert set(tokens) == {"sts-2"}


@pytest.mark.parametrize("host", [in_pod, in_container, on_instance])
def test_renewal_in_mid_save_reads_the_token_again(
        keyless: Railyard, s3: Prefix, gateway: Gateway, services: CredentialServices,
        medium: Path, tmp_path: Path, host: Callable[[Railyard], Railyard]) -> None:
    def rotate(asked: object) -> None:
        (tmp_path / "token").write_text("rotated")

    def is_valid(token: str) -> bool:
        return token.endswith("-2") or len(gateway.requests(is_upload)) < 2

    services.fault = rotate
    gateway.inject(faults.demand_token(is_valid))
    host(keyless).with_env(AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE="token")(
        "save", medium, s3 / "box", "--name", "v1")
    assert s3.read("box/v1/weights") == (medium / "weights").read_bytes()
    assert len(services.issued) == 2
    if host is not on_instance:
        assert [asked.form.get("WebIdentityToken") or asked.headers["authorization"]
                for asked in services.asked] == [WEB_TOKEN, "rotated"]


def test_a_store_that_refuses_every_token_does_not_flood_sts(
        keyless: Railyard, s3: Prefix, gateway: Gateway, services: CredentialServices) -> None:
    gateway.inject(faults.demand_token(lambda token: False))
    assert ARN in in_pod(keyless).fails(Exit.DENIED, "cat", s3 / "file")
    assert len(services.issued) == 2


def test_throttling_by_sts_is_waited_out(keyless: Railyard, s3: Prefix, tokens: list[str],
                                         services: CredentialServices) -> None:
    errors = [sts_error(400, "Throttling"), (503, "")]
    services.fault = lambda asked: errors.pop() if errors else None
    assert in_pod(keyless)("cat", s3 / "file").stdout == b"hello"
    assert len(services.asked) == 3


@pytest.mark.parametrize("host, answer, code, words", [
    (in_pod, sts_error(400, "InvalidIdentityToken", f"bad: {WEB_TOKEN}"), Exit.DENIED,
     ["InvalidIdentityToken", ARN, "--profile"]),
    (in_pod, sts_error(403, "AccessDenied", "Not authorized"), Exit.DENIED, ["Not authorized"]),
    (in_pod, (200, "<html>Sign in"), Exit.DENIED, ["no AccessKeyId"]),
    (in_pod, (404, ""), Exit.DENIED, ["HTTP 404"]),
    (in_container, (302, ""), Exit.DENIED, ["HTTP 302"]),
    (in_container, (200, '{"SecretAccessKey": "private'), Exit.DENIED, ["JSON"]),
    (in_container, (200, " " * 300_000), Exit.DENIED, ["is over 256"]),
    (in_container, (500, ""), Exit.UNAVAILABLE, ["HTTP 500"]),
    (on_instance, (429, ""), Exit.UNAVAILABLE, ["HTTP 429"]),
    (on_instance, (200, "token\r\nx-other: header"), Exit.DENIED, ["malformed"]),
], ids=lambda value: value[0] if isinstance(value, list) else "")
def test_a_failing_source_ends_the_search_and_never_means_absent(
        keyless: Railyard, s3: Prefix, gateway: Gateway, services: CredentialServices, out: Path,
        host: Callable[[Railyard], Railyard], answer: Answer, code: int, words: list[str]) -> None:
    services.fault = lambda asked: answer
    message = host(on_instance(keyless)).fails(code, "restore", s3 / "box", out, "--if-exists")
    assert all(word in message for word in words) and "private" not in message, message
    assert len({asked.path for asked in services.asked}) == 1 and gateway.requests() == []


def test_a_missing_token_file_never_means_absent(keyless: Railyard, s3: Prefix, out: Path) -> None:
    command = in_pod(keyless).with_env(AWS_WEB_IDENTITY_TOKEN_FILE="gone")
    message = command.fails(Exit.DENIED, "restore", s3 / "box", out, "--if-exists")
    assert "AWS_WEB_IDENTITY_TOKEN_FILE" in message and "gone" in message


@pytest.mark.parametrize("path, status, reason", [
    (INSTANCE_ROLES_PATH, 404, "has no role"), (INSTANCE_TOKEN_PATH, 403, "gave no token")])
def test_an_instance_without_credentials_is_anonymous(
        keyless: Railyard, s3: Prefix, gateway: Gateway, services: CredentialServices, path: str,
        status: int, reason: str) -> None:
    services.fault = lambda asked: (status, "") if asked.path == path else None
    assert reason in on_instance(keyless).fails(Exit.DENIED, "cat", s3 / "file")
    gateway.inject(faults.make_public)
    assert on_instance(keyless)("cat", s3 / "file").stdout == b"hello"
    assert services.asked[-1].path == path


def test_a_silent_instance_service_means_anonymous(keyless: Railyard, s3: Prefix, gateway: Gateway,
                                                   dead_port: int) -> None:
    gateway.inject(faults.make_public)
    silent = keyless.with_env(AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://127.0.0.1:{dead_port}",
                              AWS_METADATA_SERVICE_NUM_ATTEMPTS="1")
    assert on_instance(silent)("cat", s3 / "file").stdout == b"hello"


def test_an_instance_that_may_not_assume_its_role(keyless: Railyard, s3: Prefix,
                                                  services: CredentialServices) -> None:
    refusal = 200, '{"Code": "AssumeRoleUnauthorizedAccess", "Message": "EC2 cannot assume it"}'
    services.fault = lambda asked: refusal if asked.path.endswith(INSTANCE_ROLE) else None
    message = on_instance(keyless).fails(Exit.DENIED, "cat", s3 / "file")
    assert "AssumeRoleUnauthorizedAccess" in message and INSTANCE_ROLE in message


def test_no_service_is_asked_if_disabled_or_anonymous(
        keyless: Railyard, s3: Prefix, gateway: Gateway, services: CredentialServices) -> None:
    gateway.inject(faults.make_public)
    keyless("cat", s3 / "file")
    in_pod(in_container(on_instance(keyless)))("cat", s3 / "file", "--anonymous")
    assert services.asked == []


def test_only_sts_goes_through_a_proxy(keyless: Railyard, s3: Prefix, tokens: list[str],
                                       services: CredentialServices) -> None:
    by_name = services.url.replace("127.0.0.1", "localhost")
    with closing(CredentialServices()) as proxy:
        command = keyless.with_env(http_proxy=proxy.url, no_proxy="127.0.0.1",
                                   AWS_ENDPOINT_URL_STS=by_name)
        in_container(command)("cat", s3 / "file")
        in_pod(command)("cat", s3 / "file")
        assert [asked.path for asked in services.asked] == [CONTAINER_PATH]
        assert [asked.path for asked in proxy.asked] == [f"{by_name}/"]


def test_a_token_goes_only_to_a_trusted_server(keyless: Railyard, s3: Prefix, tokens: list[str],
                                               tmp_path: Path) -> None:
    context, certificate = certify(tmp_path, "IP:127.0.0.1")
    with closing(CredentialServices(context)) as secure:
        command = in_pod(keyless).with_env(AWS_ENDPOINT_URL_STS=secure.url)
        assert "AWS_CA_BUNDLE" in command.fails(Exit.DENIED, "cat", s3 / "file")
        assert secure.asked == []
        assert command.with_env(AWS_CA_BUNDLE=certificate)("cat", s3 / "file").stdout == b"hello"


def test_a_wait_for_credentials_can_be_interrupted(keyless: Railyard, s3: Prefix,
                                                   services: CredentialServices) -> None:
    ended = threading.Event()
    services.fault = lambda asked: ended.wait(2 * PATIENCE_S) and None
    job = on_instance(keyless).with_env(AWS_METADATA_SERVICE_TIMEOUT="600").start("ls", s3 / "")
    job.wait_until(lambda: services.asked)
    job.process.send_signal(signal.SIGINT)
    assert job.finish(None).code in (Exit.INTERRUPTED, -signal.SIGINT)
    ended.set()
