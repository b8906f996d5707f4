"""A user who reuses names and folders, kills commands, and works on a scratch file system.

Each step runs real commands, and holds their outcome to the model in history_model.py.
"""

import json
import mmap
import os
import random
import re
import shutil
import signal
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from harness.command import Exit, Railyard, Result, Word
from harness.formats import write_state
from harness.gateway import Gateway
from harness.history_model import DONE, KEPT, PROVED, WHOLE, History, Tree, Version
from harness.kills import kill_at_a_request, kill_at_a_system_call
from harness.places import Folder, Place, remount, unmount
from harness.python import Python
from harness.trees import contents, make_tree

KILLED = -signal.SIGKILL
UNREADABLE = (Exit.DAMAGED, Exit.UNAVAILABLE)
MARKER = "RAILYARD-RESTORE-INCOMPLETE"
NOTES = b"the user's own"
_DAY_S = 24 * 3600
_OF_NO_VERSION = re.compile(r"box/(notes|\.railyard/(head|log/|work/|data/catalogue/))")
_JOB = Path(__file__).with_name("careless_job.py")


@dataclass(frozen=True)
class Layout:
    oclass: str = ""  # With a class, the container is in a pool of three folders.
    tolerance: int = 0
    pack: bool = False
    is_in_s3: bool = False
    kills: bool = True


def files_of(tree: Tree) -> Tree:
    """Without folders, and without what Railyard hides while it works."""
    return {path: content for path, content in tree.items()
            if content != "folder" and "/.railyard" not in f"/{path}"}


def takes_extended_attributes(folder: Path) -> bool:
    try:
        os.setxattr(folder, "user.trial", b"")
    except OSError:
        return False
    return True


class CarelessUser:
    def __init__(self, railyard: Railyard, python: Python, layout: Layout, s3: Place,
                 new_gateway: Callable[[], Gateway]) -> None:
        self.railyard, self.python, self.new_gateway = railyard, python, new_gateway
        self.layout = layout
        self.home = Path(railyard.environment["HOME"])
        self.project = make_tree(self.home / "scratch/project", {})
        self.store = s3 if layout.is_in_s3 else Folder(self.project)
        self.box = self.store / "box"
        self.targets = [self.home / f"t{number}" for number in (1, 2, 3) if layout.oclass]
        self.away: list[Path] = []
        self.history = History(layout.tolerance)
        self.owners: dict[tuple[Place, str], list[Version]] = {}  # Of the stored files.
        self.has_notes = False
        self.has_attributes = takes_extended_attributes(self.home)
        self.dice = random.Random()
        self.clock = count(1)
        self.source = make_tree(self.home / "source", {"mapped": bytes(8192)})
        with open(self.source / "mapped", "r+b") as file:
            self.mapping = mmap.mmap(file.fileno(), 0)
        if self.targets:
            railyard("pool", "create", self.project, *(f"--target={at}" for at in self.targets))
            railyard("cont", "create", self.box, f"--oclass={layout.oclass}",
                     *["--pack"] * layout.pack)

    def play(self, seed: int, steps: int, only: Collection[str] = ()) -> None:
        weights = {self.save: 5, self.save_again: 2, self.save_badly: 2, self.run_job: 5,
                   self.restore: 6, self.prune: 2, self.lose_a_file: 1}
        if not self.layout.is_in_s3:
            weights |= {self.purge: 2, self.start_unmounted: 1}
        if self.targets:
            weights |= {self.move_a_target: 3, self.repair: 1}
        if only:
            weights = {step: 1 for step in weights if step.__name__ in only}
        for number in range(steps):
            # With dice for each step, a kill that lands elsewhere in a replay changes less.
            self.dice.seed(f"{seed}/{number}")
            step, = self.dice.choices(list(weights), list(weights.values()))
            print(f"step {number}: {step.__name__}, with {self.history.listed}")
            step()
            self.check_all()

    # The steps.

    def save(self) -> None:
        self.advance()
        name = self.dice.choice(["latest", f"step-{next(self.clock)}", f"step-{next(self.clock)}"])
        self.commit(self.source, name, contents(self.source), replace=self.chance(0.7))

    def save_again(self) -> None:
        """Under the last name, perhaps after a write that leaves the file's times as they were."""
        if self.history.listed and any(self.source.glob("*.zarr")):
            if self.chance(0.4):
                self.mapping[:16] = self.dice.randbytes(16)
            tree = contents(self.source)
            same = [version for version in self.history.listed
                    if {**version.tree, "mapped": tree["mapped"]} == tree]
            self.commit(self.source, (same or self.history.listed)[-1].name, tree,
                        replace=self.chance(0.3))

    def save_badly(self) -> None:
        folder, flags = self.bad_state(), ["--allow-empty"]
        tree, name = contents(folder), f"step-{next(self.clock)}"
        if "vocabulary" in tree:
            flags = [self.dice.choice(["--keep-links", "--follow-links"])]
        if self.chance(0.3):
            if flags == ["--follow-links"]:
                tree = contents(shutil.copytree(folder, folder.with_suffix(".followed")))
            self.commit(folder, name, tree, *flags)
            return
        name = self.history.listed[-1].name if self.history.listed else name
        result = self.run(self.railyard, "save", folder, self.box, f"--name={name}", "--replace")
        assert result.code == Exit.INVALID or self.is_excused(result), f"{KEPT}: {result}"

    def run_job(self) -> None:
        history = self.history
        if self.chance(0.4):
            print("  on another node")
            self.lose_the_cache()
        keep, start_afresh = self.dice.choice((0, 1, 2)), self.chance(0.3)
        versions, plan = [], []
        for number in range(self.dice.choice((0, 1, 1, 2))):
            begun = next(self.clock)
            fate = self.dice.choice(["good"] * 5 + ["bad", "raises", "dies in it", "dies after it"])
            folder = self.bad_state() if fate == "bad" else self.new_state()
            # The model could not tell which of two unflushed checkpoints of one name has come.
            is_free = not number and all(each.name != "latest" for each in history.unflushed())
            name = "latest" if self.chance(0.3) and is_free else f"step-{begun}"
            plan.append({"name": name, "folder": str(folder), "fate": fate})
            if fate in ("good", "dies after it"):
                versions.append(Version(name, contents(folder), begun))

        result, said = self.job(plan, keep, start_afresh, kill=self.chance(0.25))
        if "restart" in said:
            self.check_restart(said["restart"], start_afresh)
        assert "accepted" not in said, f"{KEPT}: {said['accepted']} is a checkpoint"
        if result.code not in (Exit.OK, KILLED) and not self.away:
            assert "restart" not in said and not history.least_restart(), f"{WHOLE}: {result}"
            assert self.has_remains() or not (history.is_first_run() or start_afresh), result

        # A job may be killed between completing a checkpoint and saying so.
        history.cached += versions
        completed = [version for version in versions if f"completed {version.name}" in said]
        if completed:
            history.safe_in_cache = completed[-1]
        self.settle(may_come=history.unflushed(), keep=keep)
        if result.code == Exit.OK:
            assert not history.safe_in_cache, f"{DONE}: {history.safe_in_cache} is not committed"

    def restore(self) -> None:
        """Into a folder that earlier restores have used, and that has the user's own files."""
        folder = self.home / self.dice.choice(("work", "work", "work2"))
        if self.chance(0.3):
            make_tree(folder, {self.dice.choice(("notes", "field.zarr/c/notes")): NOTES})
        wanted = self.history.listed[-1] if self.history.listed else None
        flags = ["--if-exists"]
        if wanted and self.chance(0.5):
            wanted = self.dice.choice(self.history.listed)
            flags = [f"--name={wanted.name}"]
        flags += self.dice.choice(([], [], ["--delete"], ["--delete"], ["--merge"]))
        flags += ["--in-place"] * self.chance(0.2)
        if not wanted:
            self.restore_nothing(folder, *flags)
        elif self.restore_into(folder, wanted, flags, self.chance(0.4)) and self.chance(0.7):
            self.restore_into(folder, wanted, flags, kill=False)

    def prune(self) -> None:
        listed = self.history.listed
        if not listed:
            return
        keep = self.dice.choice((0, 1, 2, 2, 3))
        rule, going = f"--keep={keep}", [each for each in listed if each.is_displaced(listed, keep)]
        if self.chance(0.3):
            going = [self.dice.choice(listed)]
            rule = f"--name={going[0].name}"
        result = self.run(self.railyard, "prune", self.box, rule, kill=self.chance(0.3))
        self.settle(may_go=going)
        if result.code != KILLED:
            expected = Exit.INVALID if rule == "--keep=0" else Exit.OK
            assert result.code == expected or self.is_excused(result), result
        if result.code == Exit.OK:
            assert not set(going) & set(self.history.listed), f"{DONE}: {going} are to be gone"

    def lose_a_file(self) -> None:
        recent = set(self.history.listed[-2:])
        if files := [file for file in self.stored_files() if recent & {*self.owners.get(file, ())}]:
            place, path = self.dice.choice(files)
            print(f"  {place / path}, of {self.owners[place, path]}")
            place.delete(path)
            for version in self.owners[place, path]:
                version.losses += 1

    def purge(self) -> None:
        """The site's purge takes files that are 30 days old, and then 40 days pass."""
        scratch = self.dice.choice(self.targets or [self.project])
        print(f"  of {scratch}")
        root = (scratch.with_suffix(".away") if scratch in self.away else scratch) / "box"
        for path in Folder(root).paths():
            modified = (root / path).lstat().st_mtime
            if modified < time.time() - 30 * _DAY_S:
                (root / path).unlink()
            else:
                os.utime(root / path, (modified - 40 * _DAY_S,) * 2, follow_symlinks=False)
        self.has_notes &= (self.project / "box/notes").exists()
        for version in {*self.history.listed, *self.history.cached}:
            version.losses += version.is_old
            version.is_old = True
        result = self.railyard("versions", self.box, code=None)
        if result.code == Exit.DAMAGED or (result.code and self.history.has_committed):
            assert not any(map(self.history.is_readable, self.history.listed)), f"{KEPT}: {result}"
            self.give_up_the_container()

    def start_unmounted(self) -> None:
        unmount(self.project.parent)
        self.check_that_nothing_starts(start_afresh=self.chance(0.5))
        assert not any(self.project.parent.iterdir()), f"{PROVED}: the mount point is written to"
        remount(self.project.parent)

    def move_a_target(self) -> None:
        target = self.dice.choice(self.away * 4 + self.targets)
        print(f"  {target.name} {'comes back' if target in self.away else 'goes away'}")
        if target in self.away:
            assert not any(target.iterdir()), f"{DONE}: the mount point {target} is written to"
            remount(target)
            self.away.remove(target)
        else:
            unmount(target)
            self.away.append(target)

    def repair(self) -> None:
        if self.away:  # A repair would fill the empty mount point, as it is meant to.
            return
        result = self.run(self.railyard, "verify", self.box, "--repair", kill=self.chance(0.3))
        if result.code == Exit.OK:
            for version in self.history.listed:
                version.losses = 0
        elif result.code != KILLED:
            assert not all(map(self.history.is_readable, self.history.listed)), result

    # Commands, and what they may do.

    def commit(self, folder: Path, name: str, tree: Tree, *flags: str,
               replace: bool = False) -> None:
        """Saves, and after a kill perhaps saves again."""
        words = ["save", str(folder), self.box, f"--name={name}", *flags]
        words += ["--replace"] * replace + ["--pack"] * self.layout.pack
        new, source = Version(name, tree, next(self.clock)), contents(folder)
        for kill in [True, False][:self.dice.choice((1, 2, 2))] if self.chance(0.35) else [False]:
            old = self.history.named(name)
            is_refused = old is not None and old.tree != tree and not replace
            result = self.run(self.railyard, *words, kill=kill)
            self.settle(may_come=[] if is_refused else [new])
            assert contents(folder) == source, f"{KEPT}: the save has changed its source"
            if result.code == Exit.OK:
                saved = self.history.named(name)
                assert saved and saved.tree == tree, f"{DONE}: {name} is not what was saved"
                # Status 0 says that it is whole, but not that every copy is there.
                saved.losses = min(saved.losses, self.history.tolerance)
            elif result.code != KILLED and not self.is_excused(result):
                assert is_refused and result.code == Exit.CONFLICT, result
            if result.code != KILLED:
                break

    def restore_into(self, folder: Path, wanted: Version, flags: list[str], kill: bool) -> bool:
        """Returns whether it was killed."""
        before = files_of(contents(folder))
        result = self.run(self.railyard, "restore", self.box, folder, *flags, kill=kill)
        everything = contents(folder)
        after = files_of(everything)
        is_marked = any(path.startswith(MARKER) for path in after)
        others = {path: content for path, content in before.items()
                  if path not in wanted.tree and not path.startswith(MARKER)}
        own = {path for path in others if path.endswith("notes")}
        stale = {path for path in others.keys() - own if self.is_traceable(path, others[path])}
        for path in own if "--delete" in flags else others:
            assert after.get(path) == others[path], f"{KEPT}: {path} has gone from {folder}"
        is_whole = files_of(wanted.tree).items() <= after.items() and (
            "--merge" in flags or not stale & after.keys())

        if result.code == Exit.OK:
            assert is_whole and wanted.tree.items() <= everything.items(), (
                f"{DONE}: {folder} is not {wanted}: {set(wanted.tree.items() ^ after.items())}")
            litter = [path for path in everything if "railyard" in path.lower()]
            assert not litter and after.keys() <= {*wanted.tree, *others}, f"{DONE}: {everything}"
        elif result.code == KILLED:
            assert after == before or is_marked or is_whole, f"{WHOLE}: {folder} is an unmarked mix"
        else:
            assert after == before or (is_marked and "--in-place" in flags), (
                f"{WHOLE}: a restore that failed has changed {folder}")
            if result.code == Exit.CONFLICT:
                assert others.keys() - own and not {"--delete", "--merge"} & {*flags}, result
            else:
                self.check_failure_to_read(wanted, result)
        return result.code == KILLED

    def restore_nothing(self, folder: Path, *flags: str) -> None:
        before = contents(folder)
        result = self.run(self.railyard, "restore", self.box, folder, *flags)
        assert contents(folder) == before, f"{KEPT}: {folder} has changed"
        if self.history.has_committed or self.away:
            assert result.code != Exit.OK, f"{PROVED}: restore takes this for a first run"
        else:
            assert result.code == Exit.OK or self.has_remains(), result

    def job(self, plan: Sequence[object], keep: int, start_afresh: bool,
            kill: bool = False) -> tuple[Result, dict[str, str]]:
        shutil.rmtree(self.home / "restarted", ignore_errors=True)
        order = {"container": self.box, "keep": keep, "start_afresh": start_afresh, "plan": plan}
        result = self.run(self.python.command, _JOB, json.dumps(order), kill=kill)
        return result, dict(map(json.loads, result.stdout.splitlines()))

    def run(self, command: Railyard, *words: Word, kill: bool = False) -> Result:
        if not (kill and self.layout.kills):
            result = command(*words, code=None)
        elif self.layout.is_in_s3 and words[0] != "restore":
            result = kill_at_a_request(command, self.dice, self.new_gateway, *words)
        else:
            result = kill_at_a_system_call(command, self.dice, *words)
        print(" ", *words, "->", result.code, result.text.strip(), result.stderr.strip())
        assert result.code in (*Exit, KILLED), result
        assert result.code <= 0 or result.stderr, f"{DONE}: a failure has no message"
        return result

    # Checks.

    def settle(self, may_come: Collection[Version] = (), may_go: Collection[Version] = (),
               keep: int = 0) -> None:
        result = self.railyard("versions", "--json", self.box, code=None)
        assert result.code in (Exit.OK, Exit.NOT_FOUND), f"{KEPT}: {result}"
        came = self.history.update(json.loads(result.stdout or b"[]"), may_come, may_go, keep)
        if may_come:
            self.owners = dict.fromkeys(self.stored_files(), came) | self.owners

    def check_all(self) -> None:
        self.settle()
        shutil.rmtree(self.home / "fresh", ignore_errors=True)
        restores = {version: self.railyard.start("restore", self.box, f"fresh/{version.name}",
                                                 f"--name={version.name}")
                    for version in self.history.listed}
        for version, restore in restores.items():
            result, fresh = restore.finish(None), self.home / "fresh" / version.name
            if result.code == Exit.OK:
                assert contents(fresh) == version.tree, f"{WHOLE}: {version} has other contents"
            else:
                self.check_failure_to_read(version, result)
                assert not files_of(contents(fresh)), f"{WHOLE}: a part of {version} is restored"
        if self.has_notes:
            assert "box/notes" in self.store.paths("box/notes"), f"{KEPT}: the notes have gone"
        elif self.history.listed:
            self.store.write("box/notes", NOTES)
            self.has_notes = True

    def check_failure_to_read(self, version: Version, result: Result) -> None:
        assert not self.history.is_readable(version, len(self.away)), f"{WHOLE}: {result}"
        assert result.code in UNREADABLE, f"{PROVED}: {version} is there, but {result}"

    def check_restart(self, name: str | None, start_afresh: bool) -> None:
        assert name or not self.away, f"{PROVED}: the job starts from nothing in an outage"
        self.history.check_restart(name, contents(self.home / "restarted"), start_afresh)

    def check_that_nothing_starts(self, start_afresh: bool) -> None:
        """From nothing, that is. A job may still find a checkpoint in its cache."""
        result = self.run(self.railyard, "restore", self.box, "nothing", "--if-exists")
        assert result.code != Exit.OK, f"{PROVED}: restore takes this for a first run"
        _, said = self.job([], keep=0, start_afresh=start_afresh)
        if "restart" in said:
            assert said["restart"], f"{PROVED}: the job takes this for a first run"
            self.check_restart(said["restart"], start_afresh)

    def is_traceable(self, path: str, content: str) -> bool:
        """Whether a restore can tell that the file came from a version."""
        return (self.has_attributes and not content.startswith("->")) or any(
            version.tree.get(path) == content and self.history.is_readable(version, len(self.away))
            for version in self.history.listed)

    def has_remains(self) -> bool:
        """A kill before the first record may leave what a purge of the whole log would."""
        return (self.project / "box/.railyard").exists() and not any(
            self.project.glob("box/.railyard/log/[0-9]*/record"))

    def is_excused(self, result: Result) -> bool:
        return result.code == Exit.UNAVAILABLE and bool(self.away)

    # The user's files.

    def chance(self, probability: float) -> bool:
        return self.dice.random() < probability

    def advance(self) -> None:
        """The application writes its next state over the last, and keeps one file mapped."""
        for path in self.source.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name != "mapped":
                path.unlink()
        write_state(self.source, self.dice)
        self.mapping[:16] = self.dice.randbytes(16)

    def new_state(self) -> Path:
        folder = make_tree(self.home / f"state-{next(self.clock)}", {})
        write_state(folder, self.dice)
        return folder

    def bad_state(self) -> Path:
        """What a writer that crashed has left, or a state that lacks one of its files."""
        if self.chance(0.5):
            files = self.dice.choice(({}, {"mesh.h5": b"", "field.zarr/zarr.json": b""}))
            return make_tree(self.home / f"state-{next(self.clock)}", files)
        folder = self.new_state()
        inputs = make_tree(self.home / "inputs", {"vocabulary": b"words"})
        (folder / "vocabulary").symlink_to(inputs / "vocabulary")
        return folder

    def stored_files(self) -> list[tuple[Place, str]]:
        """The data and the indexes of versions, in an order that random ids do not change."""
        files = [(place, path) for place in [*map(Folder, self.targets)] or [self.store]
                 for path in place.paths("box/") if not _OF_NO_VERSION.match(path)]
        return sorted(files, key=lambda file: re.sub("[0-9a-f]{32}", "", file[0] / file[1]))

    def lose_the_cache(self) -> None:
        shutil.rmtree(self.home / "cache", ignore_errors=True)
        self.history.cached, self.history.safe_in_cache = [], None

    def give_up_the_container(self) -> None:
        """Its log has been purged. The user is stopped, and then clears the remains away."""
        self.check_that_nothing_starts(start_afresh=False)
        shutil.rmtree(self.project / "box")
        self.lose_the_cache()
        self.history, self.owners, self.has_notes = History(self.layout.tolerance), {}, False
