"""scenarios.py COMMAND: what two nodes do on one shared file system. lab/two-nodes runs it.

Each scenario first makes one node cache an answer that the other then makes untrue.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

COMMAND = sys.argv.pop(1)


def railyard(*words, code=0, wrapper=()):
    done = subprocess.run([*wrapper, COMMAND, *map(str, words)], capture_output=True, text=True,
                          timeout=200)
    assert done.returncode == code, done.stderr
    return done.stdout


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

    def source(self, name, content):
        (self.local / name).mkdir()
        (self.local / name / "state").write_bytes(content)
        return self.local / name

    def crew(self, *words):
        """Each node's workers see its mount as `self.local`, as a crew must agree on its paths."""
        def work(rank):
            node = self.nodes[rank % 2]
            railyard(*words, "--collective", f"--rank={rank}", "--size=4", wrapper=(
                "env", f"RAILYARD_NODE={node.parent.name}", "unshare", "--mount",
                *(["--map-root-user"] if os.getuid() else []),
                "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "-",
                node, self.local))
        together(*(partial(work, rank) for rank in range(4)))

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
        self.crew("save", self.local / "step", self.local / "box", "--name=v")
        self.crew("restore", self.local / "box", self.local / "out")
        self.assertTrue(contents(self.a / "out") == files)
        self.assertEqual(verified(self.b / "box"), ["v"])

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


if __name__ == "__main__":
    unittest.main()
