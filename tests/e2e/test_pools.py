"""Pools: their life, quota, group and endpoints."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.places import Place
from harness.tls import certify
from harness.trees import contents, make_tree, noise

GROUP = 61000


def test_a_pools_life(railyard: Railyard, store: Place, small: Path, out: Path) -> None:
    pool = store / "pool"
    made = railyard.json("pool", "create", pool)
    assert railyard.json("pool", "create", pool)["id"] == made["id"]
    assert "already" in railyard.fails(Exit.CONFLICT, "pool", "create", pool, "--quota", "1G")
    assert railyard.json("cont", "create", f"{pool}/Run:4.2-a_b", "--pack")["pool"] == pool
    railyard("save", small, f"{pool}/saved", "--name", "v")
    assert store.read("pool/saved/v/meta/config") == b"{}"
    listed = railyard.json("cont", "list", pool)
    assert [(each["label"], each["pack"], each["bytes"]) for each in listed] == [
        ("Run:4.2-a_b", True, 0), ("saved", False, 300_002)]
    info = railyard.json("pool", "query", pool)
    assert (info["container_count"], info["used_bytes"]) == (2, 300_002)
    assert not info["needs_repair"]

    own = {"pool/saved/v/notes": b"1", "pool/other/notes": b"2"}
    store.fill(own)
    before = store.paths()
    assert "--recursive" in railyard.fails(Exit.CONFLICT, "pool", "destroy", pool)
    assert railyard.json("pool", "destroy", pool, "-r", "--dry-run") == {"containers": listed}
    assert store.paths() == before
    railyard("pool", "destroy", pool, "--recursive")
    assert store.contents() == own
    for verb in ("pool query", "pool destroy", "cont list"):
        assert "no pool" in railyard.fails(Exit.NOT_FOUND, *verb.split(), pool)


def test_query_tells_targets_space_and_the_need_of_repair(railyard: Railyard, s3: Place,
                                                          small: Path, tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target=made/a", "--target=made/b", "--target", s3 / "c")
    railyard("save", small, "pool/box", "--oclass", "RP_2")
    info = railyard.json("pool", "query", "pool")
    total = shutil.disk_usage(tmp_path).total
    assert [target["total_bytes"] for target in info["targets"]] == [total, total, None]
    assert (info["total_bytes"], info["used_bytes"], info["disabled_count"]) == (total, 600_004, 0)

    shutil.rmtree(tmp_path / "made/b")
    info = railyard.json("pool", "query", "pool")
    assert [target["disabled"] for target in info["targets"]] == [False, True, False]
    assert info["to_repair"] == ["box"]
    text = railyard("pool", "query", "pool").text
    assert "3, 1 disabled" in text and "mean" in text and "verify --repair on box" in text

    railyard("pool", "destroy", "pool", "-r")
    assert (s3.paths(), contents(tmp_path / "made")) == ([], {"a": "folder"})
    assert not (tmp_path / "pool").exists()


def test_the_quota_refuses_a_save_before_any_byte_moves(railyard: Railyard, store: Place,
                                                        small: Path) -> None:
    pool = store / "pool"
    railyard("pool", "create", pool, "--quota", "700K")
    railyard("save", small, f"{pool}/a", "--name", "v")
    railyard("snapshot", f"{pool}/a", "--name", "free-of-charge")
    railyard("save", small, f"{pool}/b", "--name", "v")
    before = store.paths()
    assert "quota" in railyard.fails(Exit.NO_SPACE, "save", small, f"{pool}/a", "--name", "w")
    assert store.paths() == before
    railyard("prune", f"{pool}/b", "--name", "v")
    railyard("save", small, f"{pool}/a", "--name", "w")


def test_a_damaged_container_does_not_stop_the_others_saves(railyard: Railyard, small: Path,
                                                            tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--quota", "1G")
    railyard("save", small, "pool/damaged")
    shutil.rmtree(tmp_path / "pool/damaged/.railyard/log/000000000003")
    assert "leaves out damaged" in railyard("save", small, "pool/box").stderr


def test_mistakes_are_refused(railyard: Railyard, small: Path, tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target", "pool/t1", "--target", "t2")
    railyard("cont", "create", "alone")
    railyard("cont", "create", "used/box")
    railyard("cont", "create", "pool/made")
    before = contents(tmp_path)
    for code, culprit, words in [
        (Exit.INVALID, "--quota", "pool create new --quota lots"),
        (Exit.INVALID, "no-such-group", "pool create new --group no-such-group"),
        (Exit.INVALID, "policy", "pool create s3://lab/new --group 0"),
        (Exit.INVALID, "overlaps", "pool create new --target a --target a/b"),
        (Exit.CONFLICT, "target 2", "pool create new --target t2"),
        (Exit.CONFLICT, "holds the container box", "pool create new --target used"),
        (Exit.CONFLICT, "holds the", "verify pool/made --repair --replace-target 2 --with used"),
        (Exit.INVALID, "overlaps", "verify pool/made --repair --replace-target 1 --with t2"),
        (Exit.CONFLICT, "is a container", "pool create alone"),
        (Exit.CONFLICT, "not empty", f"pool create small --group {os.getgid()}"),
        (Exit.INVALID, "needs 3 targets", "cont create pool/box --oclass RP_3"),
        (Exit.INVALID, "needs 6 targets", "save small pool/box --oclass EC_4P2"),
        (Exit.INVALID, "needs 2 targets", "save small alone --oclass RP_2"),
        (Exit.INVALID, "RAID5", "cont create pool/box --oclass RAID5"),
        (Exit.INVALID, "127", "cont create pool/a+b"),
        (Exit.INVALID, "127", "save small pool/" + "n" * 128),
        (Exit.CONFLICT, "target", "cont create pool/t1"),
        (Exit.INVALID, "is a pool", "save small pool"),
        (Exit.INVALID, "--with", "verify alone --repair --replace-target 1"),
    ]:
        assert culprit in railyard.fails(code, *words.split()), words
    assert contents(tmp_path) == before


def test_a_client_given_one_endpoint_discovers_the_rest(
        railyard: Railyard, s3: Place, gateways: list[Gateway], large: Path, out: Path) -> None:
    pool, urls = s3 / "pool", [gateway.url for gateway in gateways]
    railyard("pool", "create", pool, "--endpoints", ",".join(urls))
    client = railyard.via(urls[0]).with_env(RAILYARD_STRATEGY="round_robin")
    for words in (["save", str(large), f"{pool}/box"], ["restore", f"{pool}/box", str(out)]):
        for gateway in gateways:
            gateway.reset()
        client(*words)
        assert sum(bool(gateway.requests()) for gateway in gateways) > 1
    # A save does not wait for gateways that are vetted late, so only the restore must use several.
    assert sum(gateway.pieces() > 0 for gateway in gateways) > 1
    assert contents(out) == contents(large)

    for gateway in gateways:
        gateway.reset()
    client("verify", f"{pool}/box", "--no-discovery")
    assert not any(gateway.requests() for gateway in gateways[1:])


def test_discovery_never_turns_https_into_http(
        railyard: Railyard, s3: Place, new_gateway: Callable[..., Gateway], medium: Path,
        tmp_path: Path) -> None:
    context, certificate = certify(tmp_path, "IP:127.0.0.1")
    given, secure, plain = new_gateway(tls=context), new_gateway(tls=context), new_gateway()
    trusting = railyard.with_env(AWS_CA_BUNDLE=certificate, RAILYARD_STRATEGY="round_robin")
    trusting("pool", "create", s3 / "pool", "--endpoints", f"{plain},{secure}",
             "--target", s3 / "target")
    for gateway in (plain, secure):
        gateway.reset()
    trusting.via(given)("save", medium, s3 / "pool/box")
    assert secure.requests() and not plain.requests()


@pytest.fixture
def commons(railyard: Railyard) -> Iterator[Path]:
    """A folder that every user can reach, with a copy of the command and its library."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to play other users")
    with tempfile.TemporaryDirectory() as folder:
        built = Path(railyard.executable).parents[1]
        shutil.copy(railyard.executable, folder)
        for library in built.glob("lib/librailyard.so*"):
            shutil.copy(library, folder)
        os.chmod(folder, 0o777)
        yield Path(folder)


def test_a_groups_pool_is_for_its_members_and_nobody_else(railyard: Railyard,
                                                          commons: Path) -> None:
    def user(number: int, groups: str, umask: str) -> Railyard:
        return replace(railyard, executable=str(commons / "railyard")).with_env(
            HOME=str(commons), LD_LIBRARY_PATH=str(commons)).under(
            "setpriv", f"--reuid={number}", f"--regid={number}", f"--groups={groups}",
            "sh", "-c", f'umask {umask}; exec "$@"', "sh")

    def private_files(number: int) -> Path:
        source = make_tree(commons / f"of-{number}", {"deep/key": noise(100_000, number)})
        for path in (source, *source.rglob("*")):
            os.chown(path, number, number)
            path.chmod(0o500 if path.is_dir() else 0o400)
        return source

    ann, bob = user(61001, str(GROUP), "077"), user(61002, str(GROUP), "000")
    outsider = user(61003, "61003", "022")
    anns, bobs = private_files(61001), private_files(61002)
    assert "member" in outsider.fails(Exit.DENIED, "pool", "create", "not", "--group", str(GROUP))
    ann("pool", "create", "pool", "--group", str(GROUP), "--target=far/a", "--target=far/b")
    for label, flags in {"plain": [], "copies": ["--oclass=RP_2", "--pack"]}.items():
        box = f"pool/{label}"
        ann("save", anns, box, "--name=1", "--collective", "--rank=0", "--size=1", *flags)
        bob("restore", box, f"out-{label}")
        assert contents(commons / f"out-{label}") == contents(anns)
        assert stat.S_IMODE((commons / f"out-{label}/deep/key").stat().st_mode) == 0o400
        bob("save", bobs, box, "--name=2", *flags)
        ann("save", anns, box, "--name=3", *flags)
        assert len(bob.json("prune", box, "--keep=1")["versions"]) == 2
        for words in (["versions", box], ["restore", box, "loot", "--if-exists"],
                      ["ls", "far/a"], ["pool", "query", "pool"], ["cont", "create", "pool/own"]):
            outsider.fails(Exit.DENIED, *words)

    closed = [commons / "pool/lost+found", commons / "far/a/lost+found"]
    for folder in closed:
        folder.mkdir(0o700)
    assert bob.json("pool", "query", "pool")["container_count"] == 2
    for folder in closed:
        folder.rmdir()

    shutil.rmtree(commons / "far/b")
    bob("verify", "pool/copies", "--repair")
    for root in (commons / "pool", commons / "far"):
        for path in (root, *root.rglob("*")):
            info = path.stat()
            assert info.st_gid == GROUP, path
            assert stat.S_IMODE(info.st_mode) in ([0o2770] if path.is_dir() else [0o440, 0o660])
    bob("pool", "destroy", "pool", "--recursive")
    assert contents(commons / "far") == {"a": "folder", "b": "folder"}
