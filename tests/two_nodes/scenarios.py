"""scenarios.py COMMAND: what two nodes do on one shared file system. lab/two-nodes runs it.

Each scenario first makes one node cache an answer that the other then makes untrue.
"""

import json
import os
import random
import shlex
import struct
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from lab.job import OPEN_MPI, Job  # noqa: E402
from lab.states import States  # noqa: E402

COMMAND = sys.argv.pop(1)
BUILD = Path(COMMAND).parents[1]


def run(*words, code=0, **variables):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=400,
                          env={**os.environ, **variables})
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


railyard = partial(run, COMMAND)
needs_mpi = unittest.skipUnless((BUILD / "bin/scr_driver").exists(), "built without MPI")


def verified(container):
    return json.loads(railyard("verify", container, "--json"))["versions"]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes()
            for path in folder.rglob("*") if path.is_file()}


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return [job.result() for job in [threads.submit(call) for call in calls]]


class TwoNodes(unittest.TestCase):
    def setUp(self):
        self.a, self.b = self.nodes = [Path(os.environ[node], self._testMethodName)
                                       for node in ("NODE_A", "NODE_B")]
        self.a.mkdir()
        self.local = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.shared = self.local / "shared"
        self.shared.mkdir()

    def source(self, name, content):
        (self.local / name).mkdir()
        (self.local / name / "state").write_bytes(content)
        return self.local / name

    def on_node(self, program):
        """A script that runs the program with the mount of $RAILYARD_NODE, a or b, as
        `self.shared`, since the ranks of a job must agree on their paths."""
        words = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else []), "sh", "-c",
                 'mount --bind "$1/$RAILYARD_NODE/$2" "$3" && shift 3 && exec "$@"', "-",
                 self.a.parents[1], self.a.name, self.shared, program]
        script = self.local / Path(program).name
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        script.chmod(0o755)
        return script

    def crew(self, *words):
        command = self.on_node(COMMAND)
        together(*(partial(run, command, *words, "--collective", f"--rank={rank}", "--size=4",
                           RAILYARD_NODE=node) for rank, node in enumerate("abab")))

    def test_the_store_keeps_its_contract(self):
        report = self.local / "report.json"
        # Only S3 has pages, and a thousand files take long here.
        run(BUILD / "bin/unit_tests", "--gtest_filter=*/two_nodes:-*MoreThanAPage*",
            f"--gtest_output=json:{report}")
        self.assertGreater(json.loads(report.read_text())["tests"], 0)

    def test_net_check_tells_the_kind_and_leaves_nothing(self):
        report = json.loads(railyard("net", "check", self.a, "--json"))
        found = report["file_system"]
        self.assertIn(found["kind"], ("nfs", "fuse"))
        self.assertTrue(report["create_if_absent"] and found["modes"] and found["times"])
        self.assertFalse(found["local"] or found["trusts_syncfs"] or found["trusts_holes"])
        self.assertEqual(os.listdir(self.b), [])

    def test_each_node_sees_the_others_commit_at_once(self):
        railyard("versions", self.b / "box", code=3)
        for step in range(4):
            saver, reader = self.nodes[step % 2], self.nodes[1 - step % 2]
            source = self.source(str(step), b"%d" % step)
            railyard("save", source, saver / "box", f"--name={step}")
            railyard("restore", reader / "box", self.local / "out")
            self.assertEqual(contents(self.local / "out"), contents(source))

    def test_a_crew_saves_and_restores_what_its_nodes_have_just_written(self):
        files = {f"{number}.bin": random.randbytes(size)
                 for number, size in enumerate([40 << 20, 20 << 20] + [1000] * 80)}
        (self.a / "step").mkdir()
        for number, (name, content) in enumerate(files.items()):
            (self.nodes[number % 2] / "step" / name).write_bytes(content)
        self.crew("save", self.shared / "step", self.shared / "box", "--name=v")
        self.crew("restore", self.shared / "box", self.shared / "out")
        self.assertTrue(contents(self.a / "out") == files)
        self.assertEqual(verified(self.b / "box"), ["v"])

    def test_a_crew_links_the_files_that_its_nodes_have_just_replaced(self):
        names = [str(number) for number in range(70)]
        source = self.local / "source"
        source.mkdir()
        for name in names:
            (source / name).touch()
            (source / f"also-{name}").hardlink_to(source / name)
        for content in (b"old", b"new"):
            for name in names:
                (source / name).write_bytes(content)
            self.crew("cp", "--archive", source, self.shared / "copy")
            copy = self.a / "copy"
            self.assertEqual(contents(copy), contents(source))
            self.assertTrue(all((copy / name).samefile(copy / f"also-{name}") for name in names))

    def test_an_nfs4_acl_is_kept_and_opens_no_stored_copy(self):
        name, file = "system.nfs4_acl", self.a / "source/state"
        file.parent.mkdir()
        file.write_bytes(b"for one user")
        file.chmod(0o600)
        if name not in os.listxattr(file):
            self.skipTest("not NFS 4")
        usual = os.getxattr(file, name)
        may_read = struct.pack(">4I", 0, 0, 0x120081, 4) + b"6100"
        os.setxattr(file, name, struct.pack(">I", usual[3] + 1) + may_read + usual[4:])
        railyard("cp", self.b / "source/state", self.local / "plain")
        self.assertEqual((self.local / "plain").stat().st_mode & 0o077, 0)
        railyard("save", "-a", self.b / "source", self.local / "box", "--name=v")
        self.assertEqual((self.local / "box/v/state").stat().st_mode & 0o077, 0)
        railyard("restore", "-a", self.local / "box", self.b / "out")
        self.assertIn(b"6100", os.getxattr(self.a / "out/state", name))
        self.assertEqual(os.getxattr(self.a / "out/state", name), os.getxattr(file, name))

    def test_nodes_save_and_free_side_by_side(self):
        railyard("cont", "create", self.a / "box", "--keep=3")

        def save_some(node):
            for step in range(5):
                name = f"{node.parent.name}{step}"
                railyard("save", self.source(name, name.encode()), node / "box", f"--name={name}")
        together(lambda: save_some(self.a), lambda: save_some(self.b))
        kept = [verified(node / "box") for node in self.nodes]
        self.assertEqual((len(kept[0]), kept[0]), (3, kept[1]))

    def test_a_source_that_the_other_node_has_rewritten_is_saved_anew(self):
        (self.a / "step").mkdir()
        for content in (b"short", b"and now longer"):
            (self.a / "step/state").write_bytes(content)
            railyard("save", self.b / "step", self.local / "box")
            railyard("restore", self.local / "box", self.local / "out")
            self.assertEqual(contents(self.local / "out"), {"state": content})

    def test_an_open_sees_the_other_nodes_close(self):
        mounts = [self.local / "a", self.local / "b"]
        for node, mount in zip(self.nodes, mounts):
            railyard("mount", node / "box", mount)
            self.addCleanup(railyard, "unmount", mount)
        for step in range(6):
            (mounts[step % 2] / "file").write_text(str(step))
            self.assertEqual((mounts[1 - step % 2] / "file").read_text(), str(step))

    @needs_mpi
    def test_a_job_flushes_dies_is_scavenged_and_restarts_with_its_nodes_swapped(self):
        states = States(self.local, (300_001, 17))
        job = Job(self.on_node(BUILD / "bin/scr_driver"), self.local, os.environ, "ab").with_env(
            RAILYARD_CONTAINER=str(self.shared / "box"), SCR_CACHE_BYPASS="0", SCR_FLUSH="2",
            SCR_FLUSH_ASYNC="0")
        with job.start("init", *map(states.write, ("one", "two", "three")), "have",
                       "await /never") as life:
            life.wait_for("have")
            self.assertFalse(any(life.kill().failures))
        self.assertEqual(verified(self.b / "box"), ["two"])

        command = self.on_node(COMMAND)
        together(*(partial(run, command, "scavenge", job.cache(node), self.shared / "box",
                           "--wait=100", RAILYARD_NODE=node) for node in "ab"))
        self.assertEqual(verified(self.b / "box"), ["two", "three"])

        job.wipe("ab")
        self.assertEqual(job.on("ba").succeed(states.restart()).answers("have"), ["three"])
        self.assertTrue(states.came_back("three"))

    @needs_mpi
    def test_after_a_sync_a_rank_reads_what_the_other_node_wrote(self):
        rounds = (f"write at 4096 65536 {seed} sync sync rotate read at 4096 65536 {seed} sync"
                  for seed in range(3))
        verbs = ["open", f"railyard:{self.shared}/box/file", "rwc", *" ".join(rounds).split()]
        driver = self.on_node(BUILD / "bin/mpiio_driver")
        first, second = (["-n", 1, "env", f"RAILYARD_NODE={node}",
                          f"LD_PRELOAD={BUILD}/lib/librailyard_mpiio.so", driver, *verbs, "close"]
                         for node in "ab")
        lines = run("mpirun", *first, ":", *second, **OPEN_MPI).splitlines()
        self.assertEqual([line.split()[1] for line in lines], ["ok"] * 20, lines)


if __name__ == "__main__":
    unittest.main()
