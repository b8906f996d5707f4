"""The RAM gateway keeps what it is given, and its counters can be trusted."""

import csv
import os
from contextlib import closing
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from bench.movers import Railyard
from bench.ram_store import BareClient, RailyardClient, round_trip
from bench.sample import MIB, Sample, WrongBytes
from lab.gateway import Counters, ram_gateway

COMMAND = Path(os.environ.get("RAILYARD_TEST_COMMAND", "build/release/bin/railyard")).resolve()
GATEWAY = COMMAND.with_name("ram_gateway")
BARE_CLIENT = COMMAND.with_name("bare_client")


@pytest.fixture
def gateway():
    with ram_gateway(GATEWAY) as running:
        yield running


def ask(gateway, method, target, body=None, headers={}):
    with closing(gateway.connect()) as connection:
        connection.request(method, target, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def begin_put(gateway, target):
    """A request that the gateway has begun, and whose one byte is still to come."""
    connection = gateway.connect()
    connection.request("PUT", target, headers={"Content-Length": "1", "Expect": "100-continue"})
    with connection.sock.makefile("rb") as interim:
        assert b" 100 " in interim.readline()
        interim.readline()
    return connection


def finish_put(connection):
    with closing(connection):
        connection.send(b"x")
        assert connection.getresponse().status == 200


def test_requests_one_after_another_are_in_sequence(gateway):
    ask(gateway, "PUT", "/lab/key", b"12345")
    assert ask(gateway, "GET", "/lab/key", headers={"Range": "bytes=1-2"}) == (206, b"23")
    assert ask(gateway, "HEAD", "/lab/key") == (200, b"")
    assert gateway.take_counters() == Counters(
        requests=3, bytes_in=5, bytes_out=2, most_at_once=1, in_sequence=3)
    assert gateway.take_counters() == Counters(0, 0, 0, 0, 0)


def test_requests_that_overlap_are_not_in_sequence(gateway):
    slow = begin_put(gateway, "/lab/slow")
    for _ in range(2):
        for request in [begin_put(gateway, f"/lab/{number}") for number in range(3)]:
            finish_put(request)
    finish_put(slow)
    finish_put(begin_put(gateway, "/lab/last"))
    assert gateway.take_counters() == Counters(
        requests=8, bytes_in=8, bytes_out=0, most_at_once=4, in_sequence=3)


def test_a_chain_does_not_reach_into_the_next_count(gateway):
    ask(gateway, "PUT", "/lab/first", b"")
    late = begin_put(gateway, "/lab/late")
    gateway.take_counters()
    finish_put(late)
    assert gateway.take_counters().in_sequence == 0


def test_the_trace_has_a_line_for_each_request(tmp_path):
    with ram_gateway(GATEWAY, "--trace", str(tmp_path / "trace")) as gateway:
        ask(gateway, "PUT", "/lab/a%20b", b"123")
        ask(gateway, "GET", "/lab/a%20b?x-id=GetObject")
    lines = (tmp_path / "trace").read_text().splitlines()
    rows = [list(row.values()) for row in csv.DictReader(lines, delimiter="\t")]
    assert [row[2:] for row in rows] == [["PUT", "/lab/a%20b", "200", "3", "0"],
                                         ["GET", "/lab/a%20b?x-id=GetObject", "200", "0", "3"]]
    times = [float(time) for row in rows for time in row[:2]]
    assert times == sorted(times)


def test_the_memory_of_replaced_and_deleted_objects_is_reused():
    with ram_gateway(GATEWAY, "--capacity-mib", "3") as gateway:
        for _ in range(5):
            assert ask(gateway, "PUT", "/lab/replaced", bytes(MIB))[0] == 200
        ask(gateway, "DELETE", "/lab/replaced")
        assert ask(gateway, "PUT", "/lab/all", bytes(3 * MIB))[0] == 200
        with pytest.raises(ConnectionError):
            ask(gateway, "PUT", "/lab/too-much", b"x")
        gateway.clear()
        assert ask(gateway, "PUT", "/lab/all", bytes(3 * MIB))[0] == 200


def test_a_reply_that_is_still_unread_keeps_its_bytes(gateway):
    ask(gateway, "PUT", "/lab/key", b"a" * 4096)
    with closing(gateway.connect()) as reader:
        reader.request("GET", "/lab/key")
        reply = reader.getresponse()
        ask(gateway, "DELETE", "/lab/key")
        ask(gateway, "PUT", "/lab/other", b"b" * 4096)
        assert reply.read() == b"a" * 4096


def test_conditions_and_checksums_are_checked(gateway):
    def put(headers):
        return ask(gateway, "PUT", "/lab/key", b"123456789", headers)[0]

    assert put({"x-amz-checksum-crc32c": "AAAAAA=="}) == 400
    assert put({"x-amz-checksum-crc32c": "4waSgw==", "If-None-Match": "*"}) == 200
    assert put({"If-None-Match": "*"}) == 412


def test_a_listing_goes_on_after_a_folder(gateway):
    for key in ("a/1", "a/2", "b%26", "c/1"):
        ask(gateway, "PUT", f"/lab/{key}", b"")
    names, more = [], ""
    for _ in range(3):
        page = ElementTree.fromstring(ask(gateway, "GET", f"/lab?delimiter=/&max-keys=1{more}")[1])
        names.append(page.findtext("*/Key") or page.findtext("*/Prefix"))
        more = "&continuation-token=" + quote(page.findtext("NextContinuationToken", ""))
    assert (names, page.findtext("IsTruncated")) == (["a/", "b&", "c/"], "false")


@pytest.mark.parametrize("tls", [False, True])
def test_the_bare_client_and_railyard_get_their_bytes_back(tmp_path, tls):
    sample, operations = Sample(1, 17 * MIB), ("save", "restore", "verify")
    sample.write(tmp_path)
    with ram_gateway(GATEWAY, "--delay-ms", "1", "--mb-per-s", "1000", tls=tls) as gateway:
        bare = round_trip(BareClient(BARE_CLIENT, sample, 1), operations, gateway, sample, tmp_path)
        round_trip(RailyardClient(Railyard(COMMAND)), operations, gateway, sample, tmp_path)
    for operation in operations:
        assert bare[f"{operation} requests"] == bare[f"{operation} in sequence"] == 2


def test_a_round_trip_notices_wrong_bytes(gateway, tmp_path):
    sample = Sample(1, MIB)
    sample.write(tmp_path)
    sample.path(tmp_path, 0).write_bytes(bytes(MIB))
    with pytest.raises(WrongBytes):
        round_trip(BareClient(BARE_CLIENT, sample, 1), ("save", "restore"), gateway, sample,
                   tmp_path)
