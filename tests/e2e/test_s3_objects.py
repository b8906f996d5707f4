"""Stores whose create-if-absent, ETags, checksums, listings and metadata are not as Railyard's."""

import base64
import hashlib
import itertools
import json
import re
import threading
import uuid
import zlib
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest

from harness import faults
from harness.command import Exit
from harness.crew import Crew
from harness.manual import ROOT
from harness.messages import Reply, error_reply, is_download, is_initiate, is_listing, is_upload
from harness.s3_api import call, target_of, upload_in_parts
from harness.trees import MIB, contents, flip_bit, make_tree, noise

LARGE = noise(10 * MIB + 70_000)


@pytest.fixture
def s3(new_place):
    """MinIO keeps checksums, and the Ceph of the tests does not."""
    return new_place("minio")


def fatal_problems(report):
    return " ".join(each["problem"] for each in report["findings"] if each["fatal"])


def look_and_then_write():
    """Create-if-absent in two steps. A racer looks, and waits until another has looked too."""
    lookers, changed = {}, threading.Condition()

    def fault(request, forward):
        look = replace(request.without("if-none-match", "content-length", "content-md5"),
                       method="HEAD", body=b"")
        if forward(look.signed()).status == 200:
            return error_reply(412, "PreconditionFailed")
        with changed:
            lookers[request.path] = lookers.get(request.path, 0) + 1
            changed.notify_all()
            if re.search(r"\.railyard-(probe|check)-", request.path):
                changed.wait_for(lambda: lookers[request.path] > 1, timeout=60)
        return faults.ignore_conditions(request, forward)
    return fault


def test_create_if_absent_must_survive_a_race(railyard, s3, gateway, medium):
    gateway.inject(look_and_then_write(), lambda request: "if-none-match" in request.headers)
    command = railyard.via(gateway).without_hedging()
    message = command.fails(Exit.UNSUPPORTED, "save", medium, s3 / "box")
    assert "when writers race" in message and "without versioning" in message
    report = command.json("net", "check", s3 / "", code=Exit.FAILED)
    assert report["create_if_absent"] is False and "racing" in fatal_problems(report)
    assert s3.paths() == []
    command("cp", "-r", medium, s3 / "")
    assert s3.paths() == ["meta/config", "weights"]


def races(gateway):
    return {each.path for each in gateway.requests(lambda request: request.path.endswith("-race"))}


def test_a_crew_races_once_for_each_list_of_endpoints(railyard, s3, gateways, small):
    def about(method, end):
        return lambda request: request.method == method and request.path.endswith(end)

    usual, other = gateways[:2]
    members = about("PUT", "/member")
    usual.hold(about("GET", "/launch"), until=lambda: usual.served(about("PUT", "/launch")))
    for gateway in (usual, other):
        gateway.hold(is_upload, until=lambda: usual.pieces(members) + other.pieces(members) >= 4)
    command, save = railyard.via(usual).without_hedging(), ("save", small, s3 / "box")
    # Rank 1 comes before the launch is created, and the last two after.
    crew = Crew(command, *save, size=4, ranks=[1])
    crew.jobs[1].wait_until(lambda: usual.requests(about("GET", "/launch")))
    crew.start(0, command, *save).wait_until(lambda: usual.pieces(members) >= 2)
    crew.start(2, command, *save)
    crew.start(3, command.via(other), *save)
    crew.succeeds()
    assert len(races(usual)) == len(races(other)) == 1


def test_a_crew_trusts_no_store_for_holding_a_container(railyard, s3, gateway, small):
    railyard("save", small, s3 / "box")
    before = s3.paths()
    gateway.inject(faults.ignore_conditions, lambda request: "if-none-match" in request.headers)
    crew = Crew(railyard.via(gateway).without_hedging(), "save", small, s3 / "box", "--name=new")
    assert "race" in crew.fails(Exit.UNSUPPORTED)
    assert [path for path in s3.paths() if not path.endswith("/launch")] == before


def test_one_failed_race_refuses_the_workers_that_would_be_luckier(railyard, s3, gateways, small):
    unlucky, lucky = gateways[:2]
    unlucky.inject(faults.ignore_conditions, lambda request: "if-none-match" in request.headers)
    crew = Crew(railyard, size=2, ranks=[])
    first = crew.start(0, railyard.via(unlucky).without_hedging(), "save", small, s3 / "box")
    first.wait_until(lambda: first.process.poll() is not None)
    crew.start(1, railyard.via(lucky), "save", small, s3 / "box")
    assert "If-None-Match" in crew.fails(Exit.UNSUPPORTED) and races(lucky) == set()
    railyard("save", small, s3 / "box")


def test_a_copy_that_needs_no_create_if_absent_runs_no_race(railyard, s3, gateway, small):
    railyard.via(gateway)("cp", "-r", small, s3 / "")
    assert gateway.requests(lambda request: "if-none-match" in request.headers) == []


def with_etags(make):
    """Gives whole objects other ETags, in headers and in listings."""
    def fault(request, forward):
        reply = forward(request.without("if-match").signed())
        if "uploadId" in request.query:
            return reply

        def swap(text):
            return re.sub(r"(?<![0-9a-f])[0-9a-f]{32}(-\d+)?(?=\"|&#34;|&quot;)",
                          lambda found: make(found[0]), text)
        headers = {name: swap(value) if name == "etag" else value
                   for name, value in reply.headers.items()}
        return Reply(reply.status, headers,
                     swap(reply.body.decode()).encode() if is_listing(request) else reply.body)
    return fault


OPAQUE = with_etags(lambda etag: hashlib.sha1(etag.encode()).hexdigest()[:32])


def test_an_etag_that_is_no_md5_is_no_damage(railyard, s3, gateway, out):
    files = {f"nfs-{number}": noise(100, str(number)) for number in range(25)}
    s3.fill(files)
    gateway.inject(OPAQUE)
    result = railyard.via(gateway)("cp", "-r", s3 / "", out)
    assert {name: (out / name).read_bytes() for name in files} == files
    assert result.stderr.count("is not the MD5") == 20
    reads = Counter(request.path.rpartition("/")[2] for request in gateway.requests(is_download))
    assert all(reads[name] >= 2 for name in files)


def test_a_bucket_with_etags_of_both_kinds(railyard, s3, gateway, out):
    """Files that came over NFS have ETags that start alike, as on VAST."""
    over_nfs = {"nfs-1": b"1", "nfs-2": b"2"}
    files = {**over_nfs, **{f"s3-{number}": noise(100, number) for number in range(4)}}
    s3.fill(files)
    alike = {hashlib.md5(content).hexdigest() for content in over_nfs.values()}
    etags = with_etags(lambda etag: "48ed760a74" + etag[10:] if etag in alike else etag)
    gateway.inject(etags)
    command = railyard.via(gateway)
    assert "MD5" not in command("cp", "-r", s3 / "", out).stderr
    assert {name: (out / name).read_bytes() for name in files} == files
    assert command("cat", s3 / "nfs-1").stdout == b"1"

    gateway.reset()
    gateway.inject(faults.corrupt_reply, lambda each: is_download(each) and "/s3-0" in each.path)
    gateway.inject(etags)
    assert "checksum" in command.fails(Exit.DAMAGED, "cat", s3 / "s3-0")


def test_damage_is_found_in_an_object_that_is_alone_in_its_folder(railyard, s3, gateway):
    s3.fill({"a/b/alone": b"damaged", "c/other": b"sound"})
    gateway.inject(faults.corrupt_reply, lambda each: is_download(each) and "/a/b/" in each.path)
    assert "checksum" in railyard.via(gateway).fails(Exit.DAMAGED, "cat", s3 / "a/b/alone")


@pytest.mark.parametrize("name, value", [("md5", "{}"), ("s3cmd-attrs", "gid:0/md5:{}/uid:0")])
def test_the_md5_headers_of_other_tools_are_evidence(railyard, s3, gateway, name, value):
    header = {f"x-amz-meta-{name}": value.format(hashlib.md5(b"sound").hexdigest())}
    call(s3.server, "PUT", target_of(s3, "file"), header, b"sound")
    gateway.inject(faults.corrupt_reply, is_download)
    assert "checksum" in railyard.via(gateway).fails(Exit.DAMAGED, "cat", s3 / "file")


def test_a_garbled_read_is_mended_whatever_the_etag(railyard, s3, gateway):
    s3.write("file", b"sound")
    gateway.inject(lambda request, forward: OPAQUE(request, lambda each: faults.corrupt_reply(
        each, forward)), is_download, times=1)
    gateway.inject(OPAQUE)
    assert railyard.via(gateway).without_hedging()("cat", s3 / "file").stdout == b"sound"


def test_an_etag_that_is_shown_to_be_an_md5_must_match(railyard, each_s3, gateway, small):
    railyard("cp", small / "meta/config", each_s3 / "config")
    gateway.inject(faults.corrupt_reply, is_download)
    assert "checksum" in railyard.via(gateway).fails(Exit.DAMAGED, "cat", each_s3 / "config")


def test_equal_etags_spare_a_copy_only_if_they_are_md5s(railyard, s3, gateway):
    s3.fill({"from/a": b"new", "to/a": b"new"})
    railyard.via(gateway)("cp", "-r", "--dry-run", s3 / "from", s3 / "to")
    assert gateway.requests(lambda request: request.method == "PUT") == []
    railyard.via(gateway)("cp", "-r", s3 / "from", s3 / "to")
    assert gateway.requests(is_upload) == []
    s3.write("to/a", b"old")
    # The probe's object gets an MD5, which says nothing of those that are there already.
    gateway.inject(with_etags(lambda etag: "7" * 32), lambda request: request.method != "PUT")
    railyard.via(gateway)("cp", "-r", s3 / "from", s3 / "to")
    assert s3.read("to/a") == b"new"


@cache
def crc64nvme(data):
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ 0x9A6C9329AC4BC9B5 * (value & 1) for value in table]
    crc = ones = 2**64 - 1
    for byte in data:
        crc = crc >> 8 ^ table[crc & 0xFF ^ byte]
    return crc ^ ones


def checksum_header(kind, data):
    raw = (zlib.crc32(data).to_bytes(4, "big") if kind == "crc32"
           else crc64nvme(data).to_bytes(8, "big"))
    return {f"x-amz-checksum-{kind}": base64.b64encode(raw).decode()}


def put_with_crc(place, kind, content, cuts):
    if not cuts:
        call(place.server, "PUT", target_of(place, "file"), checksum_header(kind, content), content)
        return
    parts = [content[start:end] for start, end in itertools.pairwise([0, *cuts, len(content)])]
    upload_in_parts(place, "file", [(part, checksum_header(kind, part)) for part in parts],
                    {"x-amz-checksum-algorithm": kind.upper()})


@pytest.mark.parametrize("kind, size, cuts", [
    ("crc32", 1000, []), ("crc64nvme", 1000, []),
    ("crc32", len(LARGE), []), ("crc64nvme", len(LARGE), []),
    ("crc32", 6 * MIB, [5 * MIB + 1]), ("crc32", len(LARGE), [7_000_001]),
])
def test_the_crcs_of_other_tools_are_checked(railyard, s3, gateway, out, kind, size, cuts):
    put_with_crc(s3, kind, LARGE[:size], cuts)
    command = railyard.via(gateway).without_hedging()
    assert command("cat", s3 / "file").stdout == LARGE[:size]
    assert gateway.bytes(is_download) == size

    gateway.inject(faults.corrupt_reply, is_download, times=1)
    command("cp", s3 / "file", out)
    assert out.read_bytes() == LARGE[:size]

    gateway.inject(faults.corrupt_reply, is_download)
    assert "checksum" in command.fails(Exit.DAMAGED, "cp", s3 / "file", out.with_name("other"))
    assert not out.with_name("other").exists()
    command("cat", s3 / "file", code=Exit.DAMAGED)


def put_with_checksum(place, kind, content):
    headers = ({"x-amz-meta-md5": hashlib.md5(content).hexdigest()} if kind == "md5"
               else checksum_header(kind, content))
    call(place.server, "PUT", target_of(place, "file"), headers, content)


@pytest.mark.parametrize("checksum, size, properties", [
    ("crc32", 9 * MIB, ["--incremental"]), ("crc32", len(LARGE), ["--oclass=RP_2"]),
    ("md5", 8 * MIB + 1, ["--incremental"]), ("md5", 9 * MIB + 5, ["--oclass=EC_2P1"]),
    ("md5", 10 * MIB, ["--oclass=RP_2"]),
])
def test_a_save_into_objects_checks_its_source(railyard, s3, gateway, tmp_path, checksum, size,
                                               properties):
    content = LARGE[:size]
    put_with_checksum(s3, checksum, content)
    targets = [make_tree(tmp_path / name, {}) for name in ("one", "two", "three")]
    railyard("pool", "create", "pool", *(f"--target={target}" for target in targets))
    railyard("cont", "create", "pool/box", *properties)
    command = railyard.via(gateway).without_hedging()
    gateway.inject(faults.corrupt_reply, is_download)
    assert "checksum" in command.fails(Exit.DAMAGED, "save", s3 / "", "pool/box")
    assert railyard.version_names("pool/box") == []

    gateway.reset()
    gateway.inject(faults.corrupt_reply, is_download, times=1)
    command("save", s3 / "", "pool/box")
    railyard("restore", "pool/box", "out")
    assert (tmp_path / "out/file").read_bytes() == content
    railyard("verify", "pool/box")


@pytest.mark.parametrize("checksum", ["crc32", "md5"])
def test_a_small_budget_spares_no_object_its_check(railyard, s3, gateway, out, checksum):
    content = LARGE[:5 * MIB]
    put_with_checksum(s3, checksum, content)
    command = railyard.via(gateway).without_hedging()
    copies = [("save", s3 / "", "box"), ("cp", s3 / "file", out), ("cp", s3 / "file", s3 / "copy")]
    gateway.inject(faults.corrupt_reply,
                   lambda request: is_download(request) and request.path.endswith("/file"))
    for copy in copies:
        assert "checksum" in command.fails(Exit.DAMAGED, *copy, "--memory=8MiB")
    gateway.reset()
    for copy in copies:
        command(*copy, "--memory=8MiB")
    assert out.read_bytes() == railyard("cat", s3 / "copy").stdout == content
    railyard("verify", "box")


def test_a_save_of_one_object_is_not_told_that_it_is_absent(railyard, s3):
    s3.write("file", b"here")
    assert "no folder" in railyard.fails(Exit.NOT_FOUND, "save", s3 / "file", "box")


def test_parts_of_uneven_sizes_are_no_damage(railyard, s3):
    content = LARGE + noise(3 * MIB)
    put_with_crc(s3, "crc32", content, [6 * MIB, 11 * MIB])
    assert railyard("cat", s3 / "file").stdout == content


def test_an_interrupted_download_is_still_checked(railyard, s3, gateway):
    put_with_crc(s3, "crc32", LARGE[:100_000], [])

    def garble_and_cut(request, forward):
        reply = forward(request)
        return replace(reply, body=flip_bit(reply.body[:100]) + reply.body[100:], cut=True)
    gateway.inject(garble_and_cut, is_download, times=1)
    assert railyard.via(gateway)("cat", s3 / "file").stdout == LARGE[:100_000]


def pages_in_order(order):
    """Serves listings two entries to a page. Its tokens are offsets, which deleting would shift."""
    def fault(request, forward):
        start = int(request.query.get("continuation-token", 0))
        whole = re.sub(r"continuation-token=\d+&", "", request.target)
        text = forward(replace(request, target=whole).signed()).body.decode()
        entries = sorted(re.findall(r"<(?:Contents|CommonPrefixes)><\w+>(.*?)(<.*?</(?:Contents|"
                                    r"CommonPrefixes)>)", text), key=lambda each: order(each[0]))
        page = "".join(("<Contents><Key>" if rest.startswith("</Key>") else
                        "<CommonPrefixes><Prefix>") + key + rest
                       for key, rest in entries[start:start + 2])
        return Reply(200, body=(
            f"<ListBucketResult><EncodingType>url</EncodingType>{page}"
            f"<IsTruncated>{str(start + 2 < len(entries)).lower()}</IsTruncated>"
            f"<NextContinuationToken>{start + 2}</NextContinuationToken></ListBucketResult>"
        ).encode())
    return fault


@pytest.mark.parametrize("order", [lambda key: key.split("/"),
                                   lambda key: zlib.crc32(key.encode())],
                         ids=["folder by folder", "none"])
def test_listings_may_come_in_any_order(railyard, s3, gateway, tmp_path, order):
    paths = sorted(["train.csv", "train-2", "a", "z/b", *(f"train/{n}" for n in range(5))])
    s3.fill({f"set/{path}": path.encode() for path in paths})
    gateway.inject(pages_in_order(order), is_listing)
    command = railyard.via(gateway)
    assert [each["path"] for each in command.json("ls", "-r", s3 / "set")] == paths
    command("cp", "-r", s3 / "set", tmp_path / "copied")
    assert all((tmp_path / "copied" / path).read_text() == path for path in paths)
    for name in ("v1", "v2"):
        command("save", s3 / "set", s3 / "box", "--name", name)
    command("prune", s3 / "box", "--keep", "1")
    command("restore", s3 / "box", tmp_path / "restored")
    assert contents(tmp_path / "restored") == contents(tmp_path / "copied")
    command("rm", "-r", s3 / "set")
    assert s3.paths("set") == s3.paths("box/v1") == []


def test_one_page_shows_that_a_prefix_is_in_use(railyard, s3, gateway, small):
    s3.fill({f"used/{number}": b"" for number in range(5)})
    gateway.inject(pages_in_order(str), is_listing)
    railyard.via(gateway)("cp", "-r", small, s3 / "used")
    assert gateway.requests(lambda request: "continuation-token" in request.query) == []


def test_pages_that_go_round_end_the_listing(railyard, s3, gateway):
    def go_round(request, forward):
        token = (int(request.query.get("continuation-token", 0)) + 1) % 3
        return Reply(200, body=(
            f"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>{token}"
            "</NextContinuationToken></ListBucketResult>").encode())
    gateway.inject(go_round, is_listing)
    assert "repeats a page" in railyard.via(gateway).fails(Exit.FAILED, "ls", s3 / "")


def head_as_get(request, forward):
    """As a caching nginx does, which breaks the signature."""
    return forward(replace(request, method="GET"))


@pytest.mark.parametrize("kind, fault, when", [
    ("HEAD", head_as_get, lambda request: request.method == "HEAD"),
    ("a listing", faults.refuse(403, "AccessDenied"), is_listing),
    ("an upload in parts", faults.refuse(405, "MethodNotAllowed"), is_initiate),
    ("an upload in parts", faults.refuse(400, "InvalidRequest"),
     lambda request: request.headers.get("x-amz-checksum-algorithm") == "CRC32C"),
    ("an upload of a file", faults.refuse(413, "EntityTooLarge"),
     lambda request: int(request.headers.get("x-amz-decoded-content-length", 0)) > MIB),
    ("a read of a range", lambda request, forward: forward(request.without("range").signed()),
     lambda request: "range" in request.headers),
])
def test_check_tries_each_kind_of_request(railyard, s3, gateway, kind, fault, when):
    gateway.inject(fault, when)
    report = railyard.via(gateway).json("net", "check", s3 / "", code=Exit.FAILED)
    assert f"{kind} fails" in fatal_problems(report) and s3.paths() == []


def test_check_gives_a_versioned_bucket_its_rule(railyard, s3):
    bucket = f"/{uuid.uuid4().hex}"
    call(s3.server, "PUT", bucket)
    call(s3.server, "PUT", f"{bucket}?versioning=",
         body=b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>")

    def advice():
        findings = railyard.json("net", "check", f"s3:/{bucket}/run42")["findings"]
        return [each["fix"] for each in findings if "versioned" in each["problem"]]
    (fix,) = advice()
    documented = re.search(r'```json\n(\{"Rules".*?)```',
                           (ROOT / "docs/reference/s3.md").read_text(), re.S)
    assert json.loads(fix[fix.index("{"):]) == json.loads(documented[1])
    assert b"<Key>" not in call(s3.server, "GET", f"{bucket}?versions=").body

    rule = (b"<LifecycleConfiguration><Rule><ID>railyard</ID><Status>Enabled</Status>"
            b"<Filter><Prefix>run42/</Prefix></Filter><NoncurrentVersionExpiration><NoncurrentDays>"
            b"1</NoncurrentDays></NoncurrentVersionExpiration></Rule></LifecycleConfiguration>")
    digest = base64.b64encode(hashlib.md5(rule).digest()).decode()
    call(s3.server, "PUT", f"{bucket}?lifecycle=", {"content-md5": digest}, rule)
    assert advice() == []
    call(s3.server, "DELETE", bucket)


HEADERS = {"content-type": "application/json; charset=utf-8", "content-encoding": "gzip",
           "cache-control": "max-age=60", "content-disposition": 'attachment; filename="a b"',
           "content-language": "de", "x-amz-meta-origin": "lab 7", "x-amz-meta-blank": ""}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_copy_within_s3_keeps_the_metadata(railyard, each_s3, gateway, workers):
    files = {"empty": b"", "large": LARGE, "small": b"{}"}
    for name, content in files.items():
        call(each_s3.server, "PUT", target_of(each_s3, f"old/{name}"),
             {**HEADERS, "x-amz-meta-name": name}, content)
    words = ["cp", "-r", each_s3 / "old", each_s3 / "new"]
    command = railyard.via(gateway)
    command(*words) if workers == 1 else Crew(command, *words, size=workers).succeeds()
    for name, content in files.items():
        reply = call(each_s3.server, "GET", target_of(each_s3, f"new/{name}"))
        assert reply.body == content
        assert reply.headers.items() >= {**HEADERS, "x-amz-meta-name": name}.items()
    assert gateway.requests(lambda r: r.method == "HEAD" and r.path.endswith("old/small")) == []


def test_metadata_that_fills_the_limit_is_copied(railyard, s3):
    headers = {"x-amz-meta-a": "x" * 2030}
    call(s3.server, "PUT", target_of(s3, "old"), headers, b"1")
    railyard("cp", s3 / "old", s3 / "new")
    assert call(s3.server, "HEAD", target_of(s3, "new")).headers.items() >= headers.items()
