"""Lists of hosts, and what a launch does whatever the launcher. A script stands in for ssh."""

import os
import signal
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.hosts import eventually, processes_in, states_of, with_program
from lab.testbed import SECRET_KEY

# Like sshd, it hands the command to a shell, in a new environment and another folder.
SSH = """
    while [ "$1" != -- ]; do shift; done
    host=$2; shift 2
    echo "$host $*" >>"$HOME/calls"
    case $host in
      dead*) echo "no route to $host" >&2; exit 255 ;;
      mute*) exec tail -f "$HOME/calls" >/dev/null ;;
    esac
    cd / && exec env -i PATH="$PATH" HOME="$HOME" sh -c "$*" """


@pytest.fixture
def launcher(railyard: Railyard, tmp_path: Path) -> Railyard:
    (tmp_path / "cache").mkdir()
    return with_program(railyard, "ssh", SSH)


def named(railyard: Railyard, *words: str) -> list[str]:
    refusing = with_program(railyard, "ssh", "exit 255")
    return list(states_of(refusing.json("scavenge", "cache", "box", *words, code=Exit.UNAVAILABLE)))


@pytest.mark.parametrize("text, hosts", [
    ("b,a, c b,", "b a c"),
    ("n[08-11]", "n08 n09 n10 n11"),
    ("n[9-10],x", "n9 n10 x"),
    ("a[1-2,7]b[01-02].ib", "a1b01.ib a1b02.ib a2b01.ib a2b02.ib a7b01.ib a7b02.ib"),
])
def test_lists(railyard: Railyard, text: str, hosts: str) -> None:
    assert named(railyard, "--hosts", text) == hosts.split()


def test_a_file_as_people_save_it(railyard: Railyard, tmp_path: Path) -> None:
    (tmp_path / "hosts").write_bytes(
        b'\xef\xbb\xbf# rack 1\r\n a slots=4 \r\n\r\n"b"\r\nn[1-2]  # new\r\nc:8\r\na')
    assert named(railyard, "--hosts=@hosts", "--hosts=z") == ["a", "b", "n1", "n2", "c", "z"]


def test_the_allocation(railyard: Railyard, tmp_path: Path) -> None:
    (tmp_path / "nodes").write_text("p1\np1\np2\np2\n")
    assert named(railyard.with_env(PBS_NODEFILE="nodes"), "--launcher=ssh") == ["p1", "p2"]
    assert named(railyard.with_env(SLURM_JOB_NODELIST="s[1-2]"), "--launcher=ssh") == ["s1", "s2"]


@pytest.mark.parametrize("flag, culprit", [
    ("--hosts=-oProxyCommand", "not a host name"),
    ("--hosts=a;b", "a;b"),
    ("--hosts=$(b)", "$(b)"),
    ("--hosts=n%h", "n%h"),
    ("--hosts=n[1-3", "bracket"),
    ("--hosts=n[3-1]", "rising"),
    ("--hosts=,", "no host"),
    ("--hosts=" + "n" * 300, "too long"),
    ("--hosts=n[0-18446744073709551615]", "100000"),
    ("--hosts=a[1-9999]b[1-9999]c[1-9999]", "100000"),
    ("--launcher=rsh", "mpiexec"),
    ("--launcher=ssh", "PBS_NODEFILE"),
])
def test_refusals_start_nothing(launcher: Railyard, tmp_path: Path, flag: str,
                                culprit: str) -> None:
    assert culprit in launcher.fails(Exit.INVALID, "scavenge", "cache", "box", flag)
    assert not (tmp_path / "calls").exists()


def test_a_launcher_that_is_not_installed(launcher: Railyard, tmp_path: Path) -> None:
    bare = launcher.with_env(PATH=str(tmp_path / "bin"))
    assert "cannot start srun" in bare.fails(
        Exit.FAILED, "scavenge", "cache", "box", "--hosts=a", "--launcher=srun")


def test_workers_get_the_settings_in_private(launcher: Railyard, tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "endpoints")  # Holds the workers up.
    job = launcher.with_env(S3_ENDPOINT_URIS=None, S3_ENDPOINT_FILE="endpoints", OTHER="1").start(
        "scavenge", "cache", "s3://lab/box", "--hosts=a", "--memory=9MiB", "--node=mine")

    def workers() -> list[Path]:
        return [process for process, line in processes_in(tmp_path).items() if "--json" in line]
    job.wait_until(workers)
    variables = os.fsdecode((workers()[0] / "environ").read_bytes()).split("\0")
    assert {"RAILYARD_MEMORY=9MiB", f"AWS_SECRET_ACCESS_KEY={SECRET_KEY}"} <= set(variables)
    assert not {"OTHER=1", "RAILYARD_NODE=mine"} & set(variables)
    assert (workers()[0] / "cwd").resolve() == tmp_path
    assert (tmp_path / "calls").read_text() == f"a {launcher.executable} host-agent\n"

    job.process.send_signal(signal.SIGTERM)
    job.finish(Exit.TERMINATED)
    eventually(lambda: not processes_in(tmp_path))


def test_a_dead_host_may_have_held_the_only_copy(launcher: Railyard) -> None:
    result = launcher("scavenge", "cache", "box", "--hosts=a,dead", code=Exit.UNAVAILABLE)
    assert result.text.splitlines() == ["a: done, 0 B sent", "dead: unreachable: no route to dead"]
    assert "may have" in result.message


def test_no_host_has_the_cache(launcher: Railyard) -> None:
    assert "typo" in launcher.fails(Exit.NOT_FOUND, "scavenge", "typo", "box", "--hosts=a,b")


def test_the_deadline_ends_the_wait_for_a_host(launcher: Railyard, tmp_path: Path) -> None:
    assert "deadline" in launcher.fails(
        Exit.UNAVAILABLE, "scavenge", "cache", "box", "--hosts=mute", "--wait=1h", "--deadline=0.5")
    eventually(lambda: not processes_in(tmp_path))


def test_relays_reach_every_host_past_dead_ones(launcher: Railyard) -> None:
    """With so few descriptors, thirty hosts take several levels, and the first relays are dead."""
    report = launcher.under("prlimit", "--nofile=40").json(
        "scavenge", "cache", "box", "--hosts=dead[1-6],n[1-24]", code=Exit.UNAVAILABLE)
    assert list(states_of(report).values()) == ["unreachable"] * 6 + ["ended"] * 24
    assert {host["exit_code"] for host in report["hosts"][6:]} == {0}


@pytest.mark.parametrize("name", ["ssh", "pdsh", "srun", "mpiexec"])
def test_20000_irregular_names_need_few_short_commands(railyard: Railyard, tmp_path: Path,
                                                       name: str) -> None:
    hosts = [f"row{at % 7}-rack{at // 7 % 53}-slot{at}" for at in range(20_000)]
    (tmp_path / "hosts").write_text("\n".join(hosts))
    stalling = with_program(railyard, name, 'echo "$*" >>"$HOME/calls"; exec sleep 600')
    command = stalling.with_env(TMPDIR=str(tmp_path)).under("prlimit", "--nofile=128")
    words = ("scavenge", "cache", "box", "--hosts=@hosts", f"--launcher={name}", "--wait=1h")
    log = tmp_path / "calls"

    def calls_are_few_and_short() -> bool:
        calls = log.read_text().splitlines()
        return len(calls) <= 48 and all(len(call) < 16_000 for call in calls)

    log.write_text("")
    job = command.start(*words)
    job.wait_until(log.read_text)
    job.process.send_signal(signal.SIGTERM)
    job.finish(Exit.TERMINATED)
    assert calls_are_few_and_short()

    log.write_text("")
    report = command.json(*words, "--deadline=1", code=Exit.UNAVAILABLE)
    assert list(states_of(report)) == hosts and calls_are_few_and_short()
    assert not list(tmp_path.glob(".railyard-launch-*"))


def test_flux_by_a_stand_in(launcher: Railyard, tmp_path: Path) -> None:
    flux = with_program(launcher, "flux", """
        [ "$*" = "getattr hostlist" ] && exec echo 'f[0-2],g'
        echo "$*" >>"$HOME/calls"
        ranks=$(echo "${5#--rank=}" | tr , ' '); shift 5
        for rank in $ranks; do "$@" | sed -u "s/^/$rank: /" & done
        wait""")
    words = ("scavenge", "cache", "box", "--launcher=flux", "--wait=1h")
    assert states_of(flux.json(*words, "--hosts=g,f1")) == {"g": "ended", "f1": "ended"}
    assert (tmp_path / "calls").read_text() == (
        f"exec --label-io --noinput --dir=/ --rank=1,3 {flux.executable} host-agent variable\n")
    assert list(states_of(flux.json(*words))) == ["f0", "f1", "f2", "g"]
    assert "Flux instance" in flux.fails(Exit.INVALID, *words, "--hosts=h")
