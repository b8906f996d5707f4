"""Real sockets on the four-rail lab. What a link carried is what the kernel counted."""

import json
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.command import EXPIRING_TIMEOUT, Exit, Job, Railyard, Result, Word
from harness.crew import receipts
from harness.needs import need, need_namespaces
from harness.places import Folder
from harness.trees import MIB, PART_BYTES, contents, make_tree, noise
from lab import testbed
from lab.testbed import GATEWAYS, RAILS, Lab

SIZE = 24 * PART_BYTES
LINKS = RAILS + GATEWAYS
SAVED = "s3://lab/saved"
CRAWL_MBIT = 10  # A transfer then lasts until the test has done what it must, and lifts the limit.

Configure = Callable[[str, str, str], None]


class Meter:
    """Counts each link's bytes from now on."""

    def __init__(self, lab: Lab, links: Iterable[str] = LINKS) -> None:
        self._lab = lab
        self._links = links
        self._start = lab.all_bytes()

    def __getitem__(self, link: str) -> int:
        return self._read()[link]

    def total(self) -> int:
        return sum(count for link, count in self._read().items() if link in RAILS)

    def busy(self) -> set[str]:
        """The links that carried data, and not just probes."""
        return {link for link, count in self._read().items() if count > MIB}

    def _read(self) -> dict[str, int]:
        now = self._lab.all_bytes()
        return {link: now[link] - self._start[link] for link in self._links}


@pytest.fixture(scope="module")
def cluster() -> Iterator[Lab]:
    need_namespaces()
    with testbed.lab(mbit=200) as built:
        yield built


@pytest.fixture
def lab(cluster: Lab) -> Iterator[Lab]:
    yield cluster
    cluster.reset()


@pytest.fixture
def node(railyard: Railyard, lab: Lab) -> Railyard:
    """The command on the lab's client."""
    return railyard.under(*lab.on_client).with_env(**lab.environment)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_tree(tmp_path_factory.mktemp("checkpoint"), {"weights": noise(SIZE)})


@pytest.fixture
def box(node: Railyard, lab: Lab) -> Iterator[str]:
    location = f"s3://lab/{uuid.uuid4().hex}"
    yield location
    lab.reset()
    node("rm", "-r", location, code=None)  # The lab's store is in memory.


@pytest.fixture(params=["save", "restore"])
def transfer(request: pytest.FixtureRequest, node: Railyard, lab: Lab, checkpoint: Path, box: str,
             out: Path) -> Iterator[list[str]]:
    """The words of a transfer in each direction. Checks afterwards that it is whole."""
    if request.param == "save":
        yield ["save", str(checkpoint), box]
        lab.reset()
        assert node.json("verify", box)["bytes"] == SIZE
    else:
        node("save", checkpoint, SAVED, "--name", "once")
        yield ["restore", SAVED, str(out)]
        assert contents(out) == contents(checkpoint)


@pytest.fixture
def configure(lab: Lab) -> Iterator[Configure]:
    """Runs a command on the "client" or the "store", and after the test another that undoes it."""
    def run(host: str, command: str) -> None:
        subprocess.run([*lab.on_client[:-1], f"{lab.name}-{host}", *command.split()], check=True)

    with ExitStack() as changes:
        def change(host: str, command: str, undo: str) -> None:
            run(host, command)
            changes.callback(run, host, undo)
        yield change


def add_address(configure: Configure, link: str, address: str) -> None:
    options = "nodad" if ":" in address else ""
    configure("client" if link in RAILS else "store",
              f"ip address add {address} dev {link} {options}",
              f"ip address delete {address} dev {link}")


def limit(lab: Lab, mbit: int, rails: Iterable[str] = RAILS) -> None:
    for rail in rails:
        lab.rate(rail, mbit)


def under_way(node: Railyard, lab: Lab, words: list[str]) -> Job:
    """It crawls on until the rails are reset or get another limit."""
    limit(lab, CRAWL_MBIT)
    meter = Meter(lab, RAILS)
    job = node.start(*words)
    job.wait_until(lambda: meter.total() > PART_BYTES)
    return job


def run_over(links: Iterable[str], node: Railyard, lab: Lab, *words: Word) -> Result:
    """Checks that each of the links carries data, and that no other rail does."""
    wanted = set(links)
    limit(lab, CRAWL_MBIT)
    meter = Meter(lab)
    job = node.start(*words)
    job.wait_until(lambda: meter.busy() >= wanted)
    limit(lab, lab.mbit)
    result = job.finish()
    assert meter.busy() & set(RAILS) == wanted & set(RAILS)
    return result


def wait_for_a_receipt(job: Job, node: Railyard, transfer: list[str]) -> None:
    verb, _, destination = transfer
    if verb == "save":
        job.wait_until(lambda: node.json("transfers", destination)[0]["done_bytes"])
    else:
        job.wait_until(lambda: receipts(Folder(Path(destination))))


def links_of(transfer: list[str]) -> tuple[str, ...]:
    """Those that are sure to be used. A save does not wait for gateways that are vetted late."""
    return RAILS if transfer[0] == "save" else LINKS


def test_one_file_uses_every_rail_and_gateway(node: Railyard, lab: Lab,
                                              transfer: list[str]) -> None:
    meter = Meter(lab)
    result = run_over(links_of(transfer), node.without_hedging(), lab, "--json", *transfer)
    shares = {share["name"]: share["bytes"] for share in json.loads(result.stdout)["rails"]}
    assert list(shares) == list(RAILS) and SIZE <= sum(shares.values()) < 1.01 * SIZE
    assert all(0 < shares[rail] < meter[rail] for rail in RAILS)


@pytest.mark.parametrize("rails", ["rail1,rail3", "tcp(rail1),o2ib1(rail3)"])
def test_rails_limits_the_interfaces(node: Railyard, lab: Lab, large: Path, box: str,
                                     rails: str) -> None:
    run_over(["rail1", "rail3"], node, lab, "save", large, box, "--rails", rails)


def test_a_rail_and_a_gateway_go_silent(node: Railyard, lab: Lab, transfer: list[str],
                                        tmp_path: Path) -> None:
    log = tmp_path / "log"
    log.touch()
    job = under_way(node, lab, [*transfer, "--transaction-timeout", "600", f"--log-file={log}"])
    lab.blackhole("rail1")
    lab.blackhole("gw2")
    # At full speed, hedged requests may finish the transfer before any path is rated.
    job.wait_until(lambda: any(
        "is sick" in line and ("rail1" in line or lab.endpoints[2] in line)
        for line in log.read_text().splitlines()))
    limit(lab, lab.mbit)
    notices = "".join(job.finish().health)
    assert "rail1" in notices or lab.endpoints[2] in notices


def test_a_link_goes_down(node: Railyard, lab: Lab, transfer: list[str]) -> None:
    job = under_way(node, lab, [*transfer, "--transaction-timeout", "600"])
    lab.link_down("rail0")
    limit(lab, lab.mbit)
    notices = job.finish().health
    assert any("rail0" in line and "down" in line for line in notices)


def test_a_slow_rail_is_no_failure(node: Railyard, lab: Lab, transfer: list[str]) -> None:
    lab.rate("rail2", 20)
    assert node.json(*transfer)["moved_bytes"] == SIZE


@pytest.mark.parametrize("harm, mend", [("blackhole rail3", "heal rail3"),
                                        ("link rail3 down", "link rail3 up")])
def test_a_healed_rail_carries_data_again(node: Railyard, lab: Lab, checkpoint: Path, box: str,
                                          harm: str, mend: str) -> None:
    lab.control(*harm.split())
    job = under_way(node, lab, ["save", str(checkpoint), box])
    meter = Meter(lab, ["rail3"])
    lab.control(*mend.split())
    job.wait_until(meter.busy)
    lab.reset()
    assert "rail3" in "".join(job.finish().health)


def test_each_rail_reaches_only_one_gateway(node: Railyard, lab: Lab, checkpoint: Path, box: str,
                                            out: Path) -> None:
    for index, rail in enumerate(RAILS):
        for gateway in set(GATEWAYS) - {GATEWAYS[(index + 1) % 4]}:
            lab.blackhole(rail, gateway)
    node("save", checkpoint, box)
    run_over(LINKS, node, lab, "restore", box, out)
    assert contents(out) == contents(checkpoint)


def test_every_path_dies_and_the_same_command_resumes(node: Railyard, lab: Lab,
                                                      transfer: list[str]) -> None:
    job = under_way(node, lab, [*transfer, EXPIRING_TIMEOUT])
    wait_for_a_receipt(job, node, transfer)
    for gateway in GATEWAYS:
        lab.blackhole(gateway)
    message = job.finish(Exit.UNAVAILABLE).message
    assert "rail" in message.removeprefix("railyard") and "198.18.0.10" in message
    lab.reset()
    assert node.json(*transfer)["skipped_bytes"] > 0


def test_an_outage_shorter_than_the_timeout_is_no_error(node: Railyard, lab: Lab, checkpoint: Path,
                                                        box: str) -> None:
    job = under_way(node, lab, ["save", str(checkpoint), box])
    for rail in RAILS:
        lab.link_down(rail)
    time.sleep(1.5)
    assert job.process.poll() is None
    lab.reset()
    job.finish()


def test_after_a_kill_the_same_command_resumes(node: Railyard, lab: Lab,
                                               transfer: list[str]) -> None:
    job = under_way(node, lab, transfer)
    wait_for_a_receipt(job, node, transfer)
    job.process.kill()
    job.finish(-signal.SIGKILL)
    lab.reset()
    report = node.json(*transfer)
    assert report["skipped_bytes"] > 0 and report["moved_bytes"] == SIZE - report["skipped_bytes"]


def test_rank_keeps_to_its_gateway_until_that_fails(node: Railyard, lab: Lab, medium: Path,
                                                    box: str) -> None:
    ranked = node.with_env(RAILYARD_STRATEGY="rank", SLURM_PROCID="6")
    meter = Meter(lab, GATEWAYS)
    ranked.without_hedging()("save", medium, f"{box}/first")
    assert meter.busy() == {"gw2"}

    lab.blackhole("gw2")
    ranked("save", medium, f"{box}/second")
    assert meter.busy() > {"gw2"}


def test_every_address_of_a_name_becomes_an_endpoint(node: Railyard, lab: Lab, large: Path,
                                                     box: str, tmp_path: Path) -> None:
    hosts = tmp_path / "hosts"
    hosts.write_text("".join(f"198.18.0.{host} store.test\n" for host in range(101, 105)))
    named = node.via("http://store.test:9000").under(
        "unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts)
    meter = Meter(lab, GATEWAYS)
    named("save", large, f"{box}/one", "--no-discovery")
    assert len(meter.busy()) == 1
    run_over(LINKS, named, lab, "restore", f"{box}/one", tmp_path / "out")


def test_two_separate_subnets(node: Railyard, lab: Lab, configure: Configure, large: Path,
                              box: str) -> None:
    for index, (rail, gateway) in enumerate(zip(RAILS, GATEWAYS)):
        add_address(configure, rail, f"198.19.{index // 2}.{1 + index}/24")
        add_address(configure, gateway, f"198.19.{index // 2}.{101 + index}/24")
    one = node.via("http://198.19.1.{103..104}:9000")
    run_over(["rail2", "rail3"], one, lab, "save", large, box)
    both = node.via("http://198.19.0.101:9000", "http://198.19.1.103:9000")
    run_over(RAILS, both, lab, "restore", box, "out")


def test_ipv6(node: Railyard, lab: Lab, configure: Configure, large: Path, box: str) -> None:
    need(testbed.has_minio(), "minio, since the lab's Ceph listens on IPv4 only")
    for index, link in enumerate(LINKS):
        add_address(configure, link, f"fd00:18::{1 + index}/64")
    command = node.via("http://[fd00:18::{5..8}]:9000")
    command("save", large, box)
    run_over(RAILS, command, lab, "restore", box, "out")


def test_net_show_lists_the_rails(node: Railyard, lab: Lab) -> None:
    lab.link_down("rail2")
    view = node.json("net", "show")
    assert [(rail["name"], rail["up"]) for rail in view["rails"] if rail["name"] in RAILS] == [
        (rail, rail != "rail2") for rail in RAILS]
    assert [endpoint["url"] for endpoint in view["endpoints"]] == list(lab.endpoints)
    (line,) = [line for line in node("net", "show").text.splitlines() if line.startswith("rail1")]
    assert "198.18.0.2" in line and "Mbit/s" in line


def test_net_check_shows_the_one_path_that_is_silent(node: Railyard, lab: Lab, box: str) -> None:
    lab.blackhole("rail1", "gw3")
    paths = node.json("net", "check", box)["paths"]
    assert len(paths) == 16
    assert [(path["rail"], path["endpoint"]) for path in paths if path["error"]] == [
        ("rail1", lab.endpoints[3])]


@pytest.mark.parametrize("knob, wrong, right", [("rp_filter", 1, 0), ("arp_ignore", 0, 1)])
def test_net_check_prints_the_fix_for_a_kernel_setting(
        node: Railyard, lab: Lab, configure: Configure, box: str, knob: str, wrong: int,
        right: int) -> None:
    configure("client", f"sysctl -q net.ipv4.conf.all.{knob}={wrong}",
              f"sysctl -q net.ipv4.conf.all.{knob}={right}")
    lab.reset()  # So that addresses are resolved anew.
    report = node.via(lab.endpoints[0]).json("net", "check", box, code=None)
    assert any(knob in finding["fix"] for finding in report["findings"])
