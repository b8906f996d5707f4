"""Reaching the right key: bucket names, paths of endpoints, redirects, regions and host names."""

import socket
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest

from harness import faults
from harness.command import PATIENCE_S, Exit, Railyard
from harness.gateway import Fault, Forward, Gateway
from harness.messages import Reply, Request, error_reply, is_data, is_probe
from harness.needs import need_namespaces
from harness.places import Prefix
from harness.trees import contents, make_tree
from lab.testbed import BUCKET, REGION

# Something on the way to a store could take each of these for another.
SIMILAR_KEYS = ["a/b", "a//b", "a/./b", "a/x/../b", "a/b ", "a/ b", "a/+b", "a/%20b", "a/%62",
                "a%2Fb", "a/B", "a/b?", "a/b#", "a/b.", "\u00e9", "e\u0301"]


def redirect(status: int, location: str) -> Fault:
    return lambda request, forward: Reply(status, {"location": location.format(request.target)})


def test_a_tenants_bucket(railyard: Railyard, ceph: Prefix, medium: Path, out: Path) -> None:
    """To Ceph, the lab's bucket is one of the tenant with an empty name."""
    box = (ceph / "me@site").replace("s3://", "s3://:")
    railyard("save", medium, box)
    railyard("restore", box, out)
    assert contents(out) == contents(medium) and ceph.paths("me@site/")


def test_the_server_judges_a_buckets_name(railyard: Railyard, ceph: Prefix) -> None:
    assert "'No_Such'" in railyard.fails(Exit.NOT_FOUND, "ls", "s3://No_Such")
    assert "--endpoints" in railyard.fails(Exit.INVALID, "ls", "s3://gateway:9000/lab")


def test_an_endpoint_with_a_path(railyard: Railyard, s3: Prefix, gateway: Gateway, medium: Path,
                                 out: Path) -> None:
    def below_path(request: Request, forward: Forward) -> Reply:
        signature = request.headers["authorization"]
        names = signature.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        covered = replace(request, headers={name: request.headers[name] for name in names})
        if not request.target.startswith("/api/s3/"):
            return error_reply(404, "NoSuchBucket")
        if covered.signed().headers["authorization"] != signature:
            return error_reply(403, "SignatureDoesNotMatch")
        return forward(replace(request, target=request.target.removeprefix("/api/s3")).signed())

    gateway.inject(below_path, lambda request: bool(request.credential))
    command = railyard.via(f"{gateway}/api/s3/")
    command("save", medium, s3 / "box")
    command("restore", s3 / "box", out)
    assert contents(out) == contents(medium)


def test_a_buckets_url_is_no_endpoint(railyard: Railyard, s3: Prefix, small: Path) -> None:
    command = railyard.via(f"{s3.server.url}/{BUCKET}")
    assert "ends in the bucket" in command.fails(Exit.INVALID, "cp", small / "weights", s3 / "w")


@pytest.mark.parametrize("status", [301, 302, 308])
def test_a_redirect_keeps_the_method_and_the_body(railyard: Railyard, s3: Prefix, status: int,
                                                  gateways: list[Gateway], medium: Path,
                                                  out: Path) -> None:
    first, second, last = gateways[:3]
    first.inject(redirect(status, second.url + "{}"))
    second.inject(redirect(307, last.url.removeprefix("http:") + "{}"))
    railyard.via(first)("cp", "-r", medium, s3 / "copy")
    railyard.via(first)("cp", "-r", s3 / "copy", out)
    assert contents(out) == contents(medium) and last.pieces() > 0


def test_only_a_read_follows_a_303(railyard: Railyard, s3: Prefix, gateways: list[Gateway],
                                   small: Path) -> None:
    s3.write("file", b"x")
    gateways[0].inject(redirect(303, gateways[1].url + "{}"), is_data)
    command = railyard.via(gateways[0])
    assert command("cat", s3 / "file").stdout == b"x"
    assert "303" in command.fails(Exit.FAILED, "cp", small / "weights", s3 / "file")


def test_a_presigned_url_is_read_unsigned(railyard: Railyard, s3: Prefix,
                                          gateways: list[Gateway]) -> None:
    front, blobs = gateways[:2]
    s3.write("file", b"x")
    presigned = "/blob%7e1?X-Amz-Signature=a%2fb&A=1"

    def serve(request: Request, forward: Forward) -> Reply:
        if request.credential or request.target != presigned:
            return error_reply(400, "InvalidArgument")
        return faults.make_public(replace(request, target=f"/{BUCKET}/{s3.prefix}/file"), forward)

    front.inject(redirect(302, blobs.url + presigned), is_data)
    blobs.inject(serve)
    command = railyard.via(front)
    assert command("cat", s3 / "file", "--header", "x-proxy-token: hunter2").stdout == b"x"
    assert front.requests(lambda each: "x-proxy-token" in each.headers)
    assert not blobs.requests(
        lambda each: any(name.startswith(("x-amz-", "x-proxy-")) for name in each.headers))


def test_a_redirect_never_changes_the_request(railyard: Railyard, ceph: Prefix, gateway: Gateway,
                                              medium: Path) -> None:
    ceph.fill({"a/b": b"clean", "a//b": b"doubled"})
    command = railyard.via(gateway)
    gateway.inject(redirect(301, f"/{BUCKET}/{ceph.prefix}/a/b"), lambda each: "//" in each.path)
    assert "another key" in command.fails(Exit.FAILED, "cat", ceph / "a//b")

    # Without its query, a part would become the whole object.
    gateway.inject(redirect(307, f"/{BUCKET}/{ceph.prefix}/a/b"),
                   lambda each: "partNumber" in each.query)
    assert "another key" in command.fails(Exit.FAILED, "cp", medium / "weights", ceph / "a/b")
    assert ceph.read("a/b") == b"clean"

    gateway.inject(redirect(307, "{}"))
    assert "redirects" in command.fails(Exit.FAILED, "ls", ceph / "")


@pytest.mark.parametrize("document", [
    f"<Code>AuthorizationHeaderMalformed</Code><Region>{REGION}</Region>",
    f"<Code>AuthorizationHeaderMalformed</Code><Message>wrong; expecting '{REGION}'</Message>",
], ids=["element", "message"])
def test_a_region_that_only_the_body_names(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                           document: str) -> None:
    """The first request of `cat` is a HEAD, whose reply has no body."""
    s3.write("file", b"x")
    gateway.inject(lambda *_: Reply(400, body=f"<Error>{document}</Error>".encode()),
                   lambda request: request.credential[2:] != [REGION] and not is_probe(request))
    command = railyard.via(gateway).with_env(AWS_REGION="eu-west-3")
    assert command("cat", s3 / "file").stdout == b"x"


def test_similar_keys_stay_apart(railyard: Railyard, ceph: Prefix) -> None:
    ceph.fill({key: quote(key).encode() for key in SIMILAR_KEYS})
    assert ceph.paths() == sorted(SIMILAR_KEYS)
    listed = {entry["path"]: entry["bytes"] for entry in railyard.json("ls", "-r", ceph / "")}
    assert listed == {key: len(quote(key)) for key in SIMILAR_KEYS}
    for key in SIMILAR_KEYS:
        assert railyard("cat", ceph / key).text == quote(key)
    railyard("rm", ceph / "a/./b")
    railyard("rm", "-r", ceph / "a/x")
    assert set(SIMILAR_KEYS) - set(ceph.paths()) == {"a/./b", "a/x/../b"}


def test_an_absent_key_is_not_read_from_a_similar_one(railyard: Railyard, each_s3: Prefix) -> None:
    each_s3.write("a/b", b"x")
    for key in SIMILAR_KEYS[1:]:
        result = railyard("cat", each_s3 / key, code=None)
        assert result.code in (Exit.NOT_FOUND, Exit.INVALID) and result.stdout == b"", key


def test_a_doubled_slash_after_the_bucket_is_dropped(railyard: Railyard, each_s3: Prefix) -> None:
    each_s3.write("file", b"plain")
    assert railyard("cat", f"s3://{BUCKET}//{each_s3.prefix}/file").stdout == b"plain"
    assert "file" in railyard("ls", each_s3 / "/").text


def test_a_doubled_slash_is_not_dropped_if_a_key_has_it(railyard: Railyard, ceph: Prefix) -> None:
    ceph.fill({"file": b"plain", "/file": b"below an empty name"})
    assert "slashes" in railyard.fails(Exit.INVALID, "ls", ceph / "/")
    slashed = Prefix(ceph.server, f"/{ceph.prefix}")
    slashed.write("file", b"slashed")
    assert "slashes" in railyard.fails(Exit.INVALID, "cat", slashed / "file")
    slashed.delete("file")


def test_a_name_is_resolved_anew(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                 tmp_path: Path) -> None:
    need_namespaces()
    s3.write("file", b"x")
    etc = make_tree(tmp_path / "etc", {"hosts": b"127.0.0.2 store.test\n",
                                       "nsswitch.conf": b"hosts: files\n"})
    script = f'for f in hosts nsswitch.conf; do mount --bind {etc}/$f /etc/$f; done && exec "$@"'
    command = railyard.under("unshare", "--mount", "sh", "-ec", script, "sh").without_timeout()
    with closing(socket.create_server(("127.0.0.2", gateway.port))) as old_address:
        old_address.settimeout(PATIENCE_S)
        job = command.via(f"http://store.test:{gateway.port}").start("cat", s3 / "file")
        old_address.accept()[0].close()
        (etc / "hosts").write_text("127.0.0.1 store.test\n")
    assert job.finish().stdout == b"x"
