"""Hosts for the launchers. Whatever their names, all are this machine."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.command import PATIENCE_S, Railyard
from harness.needs import need, need_namespaces
from lab.testbed import reserved_port

DAEMONS = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def program(name: str) -> str:
    path = shutil.which(name, path=DAEMONS)
    need(path is not None, name)
    return str(path)


def write_script(path: Path, body: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def with_program(railyard: Railyard, name: str, body: str) -> Railyard:
    """A script takes the program's place on PATH."""
    folder = Path(railyard.environment["HOME"], "bin")
    write_script(folder / name, body)
    return railyard.with_env(PATH=f"{folder}:{railyard.environment['PATH']}")


def eventually(condition: Callable[[], object], log: Callable[[], object] = str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"the condition never came true: {log()}"
        time.sleep(0.05)


def states_of(report: Any) -> dict[str, str]:
    return {host["name"]: host["state"] for host in report["hosts"]}


def processes_in(folder: Path) -> dict[Path, str]:
    """The command lines that name the folder, by their folders in /proc."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found[process] = os.fsdecode((process / "cmdline").read_bytes()).replace("\0", " ")
    return {process: line for process, line in found.items() if f"{folder}/" in line}


@contextmanager
def _daemon(log: Path, *words: object, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with open(log, "ab") as output, subprocess.Popen(
            list(map(str, words)), stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def ssh_hosts(railyard: Railyard) -> Iterator[Railyard]:
    """An sshd on loopback, and a command whose ssh leads every name there.

    The hosts a to h each see HOME/caches/NAME at HOME/cache. Names that start with "dead" refuse
    the connection, and those that start with "mute" take it and say nothing.
    """
    need_namespaces()
    home = Path(railyard.environment["HOME"])
    folder = home / "ssh"
    folder.mkdir()
    Path("/run/sshd").mkdir(exist_ok=True)
    subprocess.check_call(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"])
    (home / "cache").mkdir()
    login = write_script(folder / "login", f"""
        if [ -d "{home}/caches/$TEST_HOST" ]; then
          mount --bind "{home}/caches/$TEST_HOST" {home}/cache
        fi
        echo "Welcome to $TEST_HOST"
        PATH={home}/bin:$PATH RAILYARD_NODE=$TEST_HOST exec sh -c "$SSH_ORIGINAL_COMMAND" """)

    with ExitStack() as stack:
        port, dead = stack.enter_context(reserved_port()), stack.enter_context(reserved_port())
        mute = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        (folder / "server").write_text(f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {folder}/key
            AuthorizedKeysFile {folder}/key.pub
            PidFile none
            StrictModes no
            UsePAM no
            UseDNS no
            MaxStartups 200
            AcceptEnv TEST_HOST
            ForceCommand exec unshare --mount {login}\n""")
        names = "".join(f"Host {name}\n SetEnv TEST_HOST={name}\n" for name in "abcdefgh")
        (folder / "client").write_text(f"""{names}
            Host dead*
              Port {dead}
            Host mute*
              Port {mute}
            Host *
              HostName 127.0.0.1
              Port {port}
              SetEnv TEST_HOST=other
              IdentityFile {folder}/key
              KexAlgorithms curve25519-sha256
              StrictHostKeyChecking no
              UserKnownHostsFile /dev/null
              LogLevel ERROR\n""")
        log = folder / "log"
        stack.enter_context(_daemon(log, program("sshd"), "-D", "-e", "-f", folder / "server"))
        eventually(lambda: _accepts(port), log.read_text)
        yield with_program(railyard, "ssh", f"""
            printf '%s\\n' "$*" >>{folder}/calls
            exec {program("ssh")} -F {folder}/client "$@" """).with_env(PDSH_RCMD_TYPE="ssh")


@dataclass(frozen=True)
class Slurm:
    railyard: Railyard  # Runs where Slurm's commands work.
    log: Path

    def kill_node(self, name: str) -> None:
        """Ends its daemon and its processes, and has Slurm notice at once."""
        home = Path(self.railyard.environment["HOME"])
        mark = f"TEST_NODE={home}/{name}".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if mark in (process / "environ").read_bytes().split(b"\0"):
                    os.kill(int(process.name), signal.SIGKILL)
        self("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=test")

    def __call__(self, *words: object, **variables: str) -> str:
        environment = {**self.railyard.environment, **variables}
        return subprocess.run(
            [*self.railyard.wrapper, *map(str, words)], env=environment, cwd=environment["HOME"],
            stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S).stdout.strip()

    def wait_until(self, condition: Callable[[], object]) -> None:
        eventually(condition, lambda: self.log.read_text()[-3000:])


@contextmanager
def slurm(railyard: Railyard, nodes: Sequence[str]) -> Iterator[Slurm]:
    """In namespaces of its own, with only loopback. Its jobs have no ssh.

    A node for which HOME/caches/NAME exists sees that at HOME/cache.
    """
    need_namespaces()
    # A test's own folder has too long a path for Slurm's sockets.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        yield from _slurm_in(Path(folder), railyard, nodes)


def _slurm_in(folder: Path, railyard: Railyard, nodes: Sequence[str]) -> Iterator[Slurm]:
    (folder / "state").mkdir()
    (folder / "tmp").mkdir()
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    lines = "".join(f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 "
                    f"Port={7000 + index}\n" for index, node in enumerate(nodes))
    (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/none
TaskProlog={folder}/prolog
TmpFS={folder}/tmp
MpiDefault=none
MailProg=/bin/true
KillOnBadExit=1
MessageTimeout=60
SchedulerParameters=batch_sched_delay=0,sched_interval=1
{lines}PartitionName=all Nodes=ALL Default=YES
""")
    home = railyard.environment["HOME"]
    node = write_script(folder / "node", f"""
        if [ -d "{home}/caches/$1" ]; then mount --bind "{home}/caches/$1" {home}/cache; fi
        mkdir {folder}/tmp-$1 && mount --bind {folder}/tmp-$1 {folder}/tmp
        TEST_NODE={home}/$1 exec {program("slurmd")} -D -N $1""")
    write_script(folder / "prolog", f"""
        echo "export TEST_NODE={home}/$SLURMD_NODENAME"
        if [ -d "{home}/caches" ]; then echo "export RAILYARD_NODE=$SLURMD_NODENAME"; fi""")
    start = write_script(folder / "start", f"""
        cd {folder} && {program("ip")} link set lo up && hostname localhost
        # With 127.0.0.1 alone, getaddrinfo takes the host to have no IPv4.
        {program("ip")} address add 127.0.0.2/8 dev lo
        {program("munged")} --force --socket=$PWD/munge --key-file=$PWD/key --pid-file=$PWD/pid \\
          --seed-file=$PWD/seed --log-file=$PWD/munge.log
        {program("slurmctld")} -D &
        for node in {shlex.join(nodes)}; do unshare --mount {node} $node & done
        touch started
        wait""")
    inside = with_program(railyard, "ssh", "exit 255").with_env(
        SLURM_CONF=str(folder / "slurm.conf"))
    with _daemon(folder / "log", "unshare", "--net", "--uts", "--pid", "--mount-proc",
                 "--kill-child", start, env=inside.environment) as namespaces:
        cluster = Slurm(inside.under("nsenter", f"--target={namespaces.pid}", "--net", "--uts"),
                        folder / "log")
        cluster.wait_until((folder / "started").exists)
        cluster.wait_until(lambda: cluster("sinfo", "-hN", "-o%N %t").split("\n")
                           == [f"{node} idle" for node in nodes])
        yield cluster
