"""Striping, copies, parity and packing, and the repair of what is lost."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.crew import Crew
from harness.gateway import Gateway
from harness.places import Place
from harness.trees import MIB, contents, flip_bit, make_awkward_tree, make_tree, noise, snapshot


@dataclass
class Site:
    """A pool at "pool", whose second target is in S3, and its container "pool/box"."""

    railyard: Railyard
    targets: list[Place]
    source: Path

    def data_on(self, target: Place) -> list[str]:
        return [path for path in target.paths("box/.railyard/data/")
                if "/catalogue/" not in path and "/tree-" not in path]

    def lose(self, target: Place) -> None:
        for path in target.paths():
            target.delete(path)

    def damage(self, target: Place) -> None:
        for path in self.data_on(target):
            target.write(path, flip_bit(target.read(path)))

    def expect_whole(self, *which: str) -> None:
        out = self.source.with_name("out")
        self.railyard("restore", "pool/box", out, *which)
        assert contents(out) == contents(self.source)
        shutil.rmtree(out)


@pytest.fixture
def new_site(railyard: Railyard, s3: Place, new_place: Callable[[str], Place],
             tmp_path: Path) -> Callable[..., Site]:
    def make(count: int, *properties: str) -> Site:
        targets = [s3 if number == 1 else new_place("posix") for number in range(count)]
        railyard("pool", "create", "pool", *(f"--target={target / ''}" for target in targets))
        railyard("cont", "create", "pool/box", *properties)
        source = make_tree(tmp_path / "source", {"large": noise(3 * MIB + 1), "a/small": b"small"})
        railyard("save", source, "pool/box", "--name", "v")
        return Site(railyard, targets, source)
    return make


# The fixture s3 is named so that the command is pointed at its server.
pytestmark = pytest.mark.usefixtures("s3")


@pytest.mark.parametrize("harm", [Site.lose, Site.damage])
@pytest.mark.parametrize("oclass, width, spare", [
    ("RP_2GX", 2, 1), ("rp_3", 3, 2), ("OC_EC_2P1G1", 3, 1), ("EC_4P2", 6, 2)])
def test_reads_outlast_what_the_class_allows_and_no_more(
        new_site: Callable[..., Site], railyard: Railyard, harm: Callable[[Site, Place], None],
        oclass: str, width: int, spare: int) -> None:
    site = new_site(width, "--oclass", oclass)
    for target in site.targets[:spare]:
        harm(site, target)
    site.expect_whole()
    assert railyard("cat", "pool/box/large", "--newest").stdout == noise(3 * MIB + 1)
    damage = railyard.json("verify", "pool/box", code=Exit.DAMAGED)["damage"]
    assert damage and all(each["repairable"] for each in damage)

    assert railyard.json("verify", "pool/box", "--repair")["repaired_count"] > 0
    assert not railyard.json("pool", "query", "pool")["needs_repair"]
    for target in site.targets[-spare:]:
        harm(site, target)
    site.expect_whole()

    harm(site, site.targets[0])
    code = Exit.UNAVAILABLE if harm is Site.lose else Exit.DAMAGED
    assert f"allows {spare}" in railyard.fails(code, "restore", "pool/box", "out")
    railyard.fails(code, "cat", "pool/box/large", "--newest")
    damage = railyard.json("verify", "pool/box", "--repair", code=Exit.DAMAGED)["damage"]
    assert any(each["path"] == "large" and not each["repairable"] for each in damage)


def test_s1_is_plain_files_on_one_target_and_sx_uses_all(new_site: Callable[..., Site],
                                                         railyard: Railyard, large: Path) -> None:
    site = new_site(3)
    (holder,) = [target for target in site.targets if target.paths("box/v/")]
    assert holder.read("box/v/a/small") == b"small"
    railyard("save", large, "pool/box", "--name", "wide", "--oclass", "SX")
    assert all(site.data_on(target) for target in site.targets)
    weights = (large / "weights").read_bytes()
    assert railyard("cat", "pool/box/weights", "--newest").stdout == weights
    site.lose(next(target for target in site.targets if target is not holder))
    assert "disabled" in railyard.fails(Exit.UNAVAILABLE, "restore", "pool/box", "out")
    site.expect_whole("--name", "v")


def test_an_unchanged_source_is_not_taken_for_saved_in_another_class(
        new_site: Callable[..., Site], railyard: Railyard) -> None:
    site = new_site(2)
    save = ("save", site.source, "pool/box")
    for flag in ("--oclass=RP_2", "--pack"):
        assert "--replace" in railyard.fails(Exit.CONFLICT, *save, "--name=v", flag)
    for _ in range(2):
        railyard(*save, "--oclass=RP_2GX")
    assert [(each["oclass"], each["pack"]) for each in railyard.json("versions", "pool/box")] == [
        ("S1", False), ("RP_2", False)]
    site.lose(site.targets[0])
    site.expect_whole()


def test_nor_in_another_class_than_the_containers(new_site: Callable[..., Site],
                                                  railyard: Railyard) -> None:
    site = new_site(2, "--oclass=RP_2")
    save = ("save", site.source, "pool/box", "--name=thin")
    railyard(*save, "--oclass=S1")
    assert "--replace" in railyard.fails(Exit.CONFLICT, *save)
    railyard(*save, "--replace")
    site.lose(site.targets[0])
    site.expect_whole()


@pytest.mark.parametrize("oclass", ["SX", "RP_2", "EC_2P1"])
def test_objects_that_fill_the_budget_hold_nothing_up(
        new_site: Callable[..., Site], railyard: Railyard, oclass: str) -> None:
    site = new_site(3, f"--oclass={oclass}", "--pack")
    make_tree(site.source, {"larger": noise(33 * MIB)})
    site.railyard = railyard.with_env(RAILYARD_MEMORY="8MiB")
    site.railyard("save", site.source, "pool/box")
    if oclass != "SX":
        site.lose(site.targets[1])
        site.railyard("verify", "pool/box", "--repair")
    site.expect_whole()


def test_repair_onto_a_replacement(new_site: Callable[..., Site], railyard: Railyard,
                                   tmp_path: Path) -> None:
    site = new_site(3, "--oclass", "EC_2P1")
    railyard("save", site.source, "pool/other", "--oclass", "RP_3")
    site.lose(site.targets[1])
    assert "enabled" in railyard.fails(Exit.UNAVAILABLE, "save", "source", "pool/box", "--name=w")
    for _ in range(2):
        railyard("verify", "pool/box", "--repair", "--replace-target", site.targets[1] / "",
                 "--with", "spare")
    info = railyard.json("pool", "query", "pool")
    assert (info["targets"][1]["location"], info["to_repair"]) == (f"{tmp_path}/spare", ["other"])
    railyard("verify", "pool/other", "--repair")
    assert not railyard.json("pool", "query", "pool")["needs_repair"]
    assert site.targets[1].paths() == []
    site.lose(site.targets[0])
    site.expect_whole()


def test_the_loss_of_the_pools_own_location_is_repaired(new_site: Callable[..., Site],
                                                        railyard: Railyard, tmp_path: Path) -> None:
    site = new_site(3, "--oclass", "EC_2P1")
    railyard("snapshot", "pool/box", "--name", "kept")
    railyard("cont", "set-attr", "pool/box", "grid", "fine")
    before = railyard.json("cont", "query", "pool/box")
    shutil.rmtree(tmp_path / "pool")
    site.lose(site.targets[0])

    made = railyard.json("pool", "create", "pool", *(f"--target={t / ''}" for t in site.targets))
    assert made["to_repair"] == ["box"]
    for words in (["restore", "pool/box", "out", "--if-exists"], ["save", "source", "pool/box"],
                  ["pool", "destroy", "pool", "-r"]):
        assert "verify --repair" in railyard.fails(Exit.DAMAGED, *words)
    railyard("verify", "pool/box", "--repair")
    assert railyard.json("cont", "query", "pool/box") == before
    site.expect_whole("--name", "kept")
    railyard("save", site.source, "pool/box", "--name", "w")


def test_what_a_target_holds_is_pruned_once_it_is_back(new_site: Callable[..., Site],
                                                       railyard: Railyard, tmp_path: Path) -> None:
    site = new_site(1)
    (target,) = site.targets
    railyard("save", site.source, "pool/box", "--oclass", "SX", "--name", "wide")
    Path(target / "").rename(tmp_path / "away")
    railyard("prune", "pool/box", "--name", "v")
    railyard("prune", "pool/box", "--name", "wide")
    (tmp_path / "away").rename(target / "")
    railyard("prune", "pool/box", "--keep", "1")
    assert target.paths("box/v/") == site.data_on(target) == []
    assert target.paths("box/.railyard/data/") == []
    assert railyard.json("pool", "query", "pool")["used_bytes"] == 0


@pytest.mark.parametrize("flags", [["--pack"], ["--oclass=SX"], ["--oclass=EC_2P1", "--pack"]],
                         ids=" ".join)
def test_every_layout_keeps_an_awkward_tree_and_is_destroyed_whole(
        new_site: Callable[..., Site], railyard: Railyard, tmp_path: Path, out: Path,
        flags: list[str]) -> None:
    site, source = new_site(3), make_awkward_tree(tmp_path / "awkward")
    Crew(railyard, "save", source, "pool/box", *flags).succeeds()
    railyard("restore", "pool/box", out)
    assert snapshot(out) == snapshot(source)
    railyard("verify", "pool/box")
    railyard("cont", "destroy", "pool/box")
    assert [target.paths() for target in site.targets] == [[".railyard-target"]] * 3


def test_packed_files_share_objects_and_one_is_read_in_one_request(
        railyard: Railyard, s3: Place, gateway: Gateway, tmp_path: Path, out: Path) -> None:
    files = {f"{number % 7}/{number}": noise(4096, number) for number in range(3000)}
    source, box = make_tree(tmp_path / "many", files), s3 / "box"
    railyard("save", source, box, "--pack")
    assert len(s3.paths()) < 50
    railyard.via(gateway)("restore", box, out)
    assert contents(out) == contents(source)
    assert len({request.piece for request in gateway.requests()}) < 100

    gateway.reset()
    railyard.via(gateway).without_hedging()("ls", box, "2/1500", "--newest")
    assert len({request.piece for request in gateway.requests()}) <= 7
    gateway.reset()
    assert railyard.via(gateway)("cat", box, "2/1500", "--newest").stdout == files["2/1500"]
    assert gateway.pieces(lambda request: "range" in request.headers
                          and "/data/" in request.path and "/tree-" not in request.path) == 1
    assert gateway.distinct_bytes(lambda request: "/data/" in request.path
                                  and "/tree-" not in request.path) == 4096
