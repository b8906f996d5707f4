"""Who the command says it is, and whom it trusts."""

import json
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_upload
from harness.places import Prefix
from harness.tls import certify
from harness.trees import contents, make_tree
from lab.testbed import ACCESS_KEY, SECRET_KEY

KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"


@pytest.fixture
def keyless(railyard: Railyard, s3: Prefix) -> Railyard:
    """Has no credentials in its environment, and an object "file" to read."""
    s3.write("file", b"hello")
    return railyard.with_env(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)


def use_process(home: Path, script: str) -> None:
    config = f'[default]\ncredential_process = "{home}/fetch keys"'
    make_tree(home, {"fetch keys": f"#!/bin/sh\n{script}".encode(), ".aws/config": config.encode()})
    (home / "fetch keys").chmod(0o755)


def keys_document(**more: str) -> bytes:
    return json.dumps({"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY,
                       **more}).encode()


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials(railyard: Railyard, each_s3: Prefix, small: Path, out: Path,
                           variable: str) -> None:
    impostor = railyard.with_env(**{variable: "wrong-but-private"})
    for words in (["save", str(small), each_s3 / "box"], ["cat", each_s3 / "file"],
                  ["restore", each_s3 / "box", str(out), "--if-exists"]):
        message = impostor.fails(Exit.DENIED, *words)
        assert "AWS_ACCESS_KEY_ID" in message
        assert variable == "AWS_ACCESS_KEY_ID" or "wrong-but-private" not in message


def test_anonymous_access(railyard: Railyard, keyless: Railyard, s3: Prefix,
                          gateway: Gateway) -> None:
    assert "credentials" in keyless.fails(Exit.DENIED, "cat", s3 / "file")
    gateway.inject(faults.make_public)
    assert keyless.via(gateway)("cat", s3 / "file").stdout == b"hello"
    assert railyard.via(gateway)("cat", s3 / "file", "--anonymous").stdout == b"hello"
    assert not any(request.credential for request in gateway.requests())


def test_profiles(keyless: Railyard, s3: Prefix, tmp_path: Path) -> None:
    make_tree(tmp_path / ".aws", {
        "credentials": f"[default]\n{KEYS.replace(SECRET_KEY, 'wrong')}[lab]\n{KEYS}".encode(),
        "config": f"[profile configured]\n{KEYS}".encode()})
    assert "default" in keyless.fails(Exit.DENIED, "cat", s3 / "file")
    assert keyless.with_env(AWS_PROFILE="lab")("cat", s3 / "file").stdout == b"hello"
    assert keyless("cat", s3 / "file", "--profile", "configured").stdout == b"hello"
    result = keyless("cat", s3 / "file", "--profile", "absent", code=None)
    assert result.code in (Exit.INVALID, Exit.DENIED) and "absent" in result.message


def test_a_credentials_file_as_people_save_it(keyless: Railyard, s3: Prefix,
                                              tmp_path: Path) -> None:
    text = "\ufeff" + f"[default]\n# mine\n\n{KEYS}".replace("\n", " \t\r\n").replace(" = ", "=  ")
    make_tree(tmp_path, {"keys.txt": text.encode()})
    elsewhere = keyless.with_env(AWS_SHARED_CREDENTIALS_FILE="keys.txt")
    assert elsewhere("cat", s3 / "file").stdout == b"hello"


def test_credential_process_runs_once_and_can_be_signalled(keyless: Railyard, s3: Prefix,
                                                           medium: Path, tmp_path: Path) -> None:
    make_tree(tmp_path, {"keys": keys_document(Expiration="2099-01-01T00:00:00Z")})
    use_process(tmp_path, "cat keys; exec grep SigBlk /proc/self/status >>runs")
    keyless("save", medium, s3 / "box")
    assert (tmp_path / "runs").read_text().split() == ["SigBlk:", "0" * 16]


@pytest.mark.parametrize("script", ["exit 3", f"echo '{{\"SecretAccessKey\": \"{SECRET_KEY}'"],
                         ids=["fails", "prints-half"])
def test_a_broken_credential_process(keyless: Railyard, s3: Prefix, tmp_path: Path,
                                     script: str) -> None:
    use_process(tmp_path, script)
    assert "credential_process" in keyless.fails(Exit.DENIED, "cat", s3 / "file")


def test_a_token_that_expires_in_mid_save_is_renewed(
        keyless: Railyard, s3: Prefix, gateway: Gateway, large: Path, tmp_path: Path) -> None:
    def is_valid(token: str) -> bool:
        return token == "second" or (token == "first" and len(gateway.requests(is_upload)) < 3)

    make_tree(tmp_path, {token: keys_document(SessionToken=token) for token in ("first", "second")})
    use_process(tmp_path, "if [ -e runs ]; then cat second; else cat first; fi; echo run >>runs")
    gateway.inject(faults.demand_token(is_valid))
    keyless.via(gateway)("save", large, s3 / "box", "--name", "v1")
    assert (tmp_path / "runs").read_text().split() == ["run", "run"]
    assert s3.read("box/v1/weights") == (large / "weights").read_bytes()


def test_an_expired_token_that_cannot_be_renewed(railyard: Railyard, s3: Prefix,
                                                 gateway: Gateway) -> None:
    gateway.inject(faults.demand_token(lambda token: False))
    stale = railyard.via(gateway).with_env(AWS_SESSION_TOKEN="private-token")
    message = stale.fails(Exit.DENIED, "ls", s3 / "")
    assert "expired" in message.lower() and "private-token" not in message


def test_https(railyard: Railyard, s3: Prefix, new_gateway: Callable[..., Gateway], medium: Path,
               tmp_path: Path, out: Path) -> None:
    context, certificate = certify(tmp_path, "IP:127.0.0.1")
    gateway = new_gateway(tls=context)
    assert "AWS_CA_BUNDLE" in railyard.via(gateway).fails(Exit.DENIED, "save", medium, s3 / "box")
    assert gateway.requests() == []

    trusting = railyard.via(gateway).with_env(AWS_CA_BUNDLE=certificate)
    trusting("save", medium, s3 / "box")
    trusting("restore", s3 / "box", out)
    assert contents(out) == contents(medium)


def test_a_certificate_is_checked_against_the_name_not_the_address(
        railyard: Railyard, s3: Prefix, new_gateway: Callable[..., Gateway],
        tmp_path: Path) -> None:
    s3.write("file", b"hello")
    context, certificate = certify(tmp_path, "DNS:localhost")
    gateway = new_gateway(tls=context)
    trusting = railyard.with_env(AWS_CA_BUNDLE=certificate)
    assert "certificate" in trusting.via(gateway).fails(Exit.DENIED, "cat", s3 / "file")
    assert trusting.via(f"https://localhost:{gateway.port}")("cat", s3 / "file").stdout == b"hello"


def test_a_password_in_an_endpoint_is_not_printed(railyard: Railyard, server_url: str) -> None:
    careless = railyard.via(server_url.replace("//", f"//{ACCESS_KEY}:{SECRET_KEY}@"))
    assert SECRET_KEY not in careless.fails(Exit.INVALID, "ls", "s3://lab")
