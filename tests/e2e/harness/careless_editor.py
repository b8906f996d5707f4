"""A user who keeps logs in the container that they save to, and edits what they have saved."""

import random
from pathlib import Path

from harness.command import Exit, Railyard
from harness.history_model import KEPT, WHOLE
from harness.kills import kill_at_a_system_call
from harness.places import Folder
from harness.trees import MIB, make_tree, noise

LOGS = ["logs/a", "logs/b", "notes"]
SAVED = "config"  # Every version has it, and so displaces an edit of it.


class CarelessEditor:
    def __init__(self, railyard: Railyard, root: Path, seed: int) -> None:
        """`root` is a mount of the container "box"."""
        self.railyard, self.root, self.dice = railyard, root, random.Random(seed)
        self.home = Path(railyard.environment["HOME"])
        self.trees: dict[str, dict[str, bytes]] = {"": {}}  # By version.
        self.newest = ""
        self.edits: dict[str, bytes] = {}
        self.displaced: list[bytes] = []
        self.number = 0

    def play(self, steps: int) -> None:
        weights = {self.append: 4, self.rename: 1, self.remove: 1, self.save: 3, self.roll_back: 1,
                   self.prune: 1}
        for self.number in range(steps):
            step, = self.dice.choices(list(weights), list(weights.values()))
            print(f"step {self.number}: {step.__name__}")
            step()
            assert self.restored() == self.live(), f"{KEPT}: the newest tree differs"
        aside = [self.restored(f"--name={name}") for name in self.names("edit")]
        assert aside == [{SAVED: content} for content in self.displaced], f"{KEPT}: {aside}"
        for name in self.names("checkpoint"):
            assert self.restored(f"--name={name}") == self.trees[name], f"{WHOLE}: {name}"

    def append(self) -> None:
        path, line = self.dice.choice([*LOGS, SAVED]), self.dice.randbytes(20)
        (self.root / "logs").mkdir(exist_ok=True)
        with open(self.root / path, "ab") as file:
            file.write(line)
        self.edits[path] = self.live().get(path, b"") + line

    def rename(self) -> None:
        old, new = self.dice.sample(LOGS, 2)
        if old in self.edits:
            (self.root / old).rename(self.root / new)
            self.edits[new] = self.edits.pop(old)

    def remove(self) -> None:
        if (path := self.dice.choice(LOGS)) in self.edits:
            (self.root / path).unlink()
            del self.edits[path]

    def save(self) -> None:
        name = f"step-{self.number}"
        self.trees[name] = {SAVED: name.encode(), "weights": noise(2 * MIB) + name.encode()}
        self.run("save", make_tree(self.home / name, self.trees[name]), "box", f"--name={name}",
                 *self.dice.choice(([], ["--pack"], ["--incremental"], ["--incremental"])))
        self.follow_newest(self.trees[name])

    def roll_back(self) -> None:
        if names := self.names("checkpoint"):
            name = self.dice.choice(names)
            self.run("rollback", "box", f"--name={name}")
            self.follow_newest(self.trees[name])

    def prune(self) -> None:
        self.run("prune", "box", f"--keep={self.dice.choice((1, 2))}")

    def run(self, *words: str | Path) -> None:
        if self.dice.random() < 0.3:
            assert kill_at_a_system_call(self.railyard, self.dice, *words).code <= Exit.OK
        else:
            self.railyard(*words)

    def follow_newest(self, tree: dict[str, bytes]) -> None:
        """A command that was killed may have made its version, or not."""
        newest = ["", *self.names("checkpoint")][-1]
        if newest != self.newest:
            self.newest, self.trees[newest] = newest, tree
            if SAVED in self.edits:
                self.displaced.append(self.edits.pop(SAVED))

    def live(self) -> dict[str, bytes]:
        return self.trees[self.newest] | self.edits

    def names(self, kind: str) -> list[str]:
        return [each["name"] for each in self.railyard.json("versions", "box")
                if each["kind"] == kind]

    def restored(self, *which: str) -> dict[str, bytes]:
        out = self.home / f"out-{self.dice.random()}"
        self.railyard("restore", "box", out, "--if-exists", *which)
        return Folder(out).contents()
