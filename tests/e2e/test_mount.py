"""The commands mount and unmount, and what a failure leaves."""

import errno
import mmap
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from harness import faults
from harness.command import PATIENCE_S, Exit, Railyard
from harness.gateway import Gateway
from harness.hosts import eventually
from harness.installing import install
from harness.messages import is_download, is_log_write
from harness.mounting import Mounter, mounts_below
from harness.needs import need_namespaces
from harness.places import Folder, Place
from harness.trees import MIB, contents, flip_bit, make_awkward_tree, noise, snapshot

MAP_LOCKED = 0x2000  # Python's mmap lacks it.


@pytest.fixture
def box(tmp_path: Path) -> Path:
    return tmp_path / "box"


def test_what_is_written_can_be_restored(railyard: Railyard, mount: Mounter, store: Place,
                                         medium: Path, out: Path) -> None:
    folder = mount(store / "box")
    shutil.copytree(medium, folder / "run")
    assert railyard("unmount", folder).text == f"unmounted {folder}\n"
    assert mounts_below(folder) == [] and mount.daemons() == [] and mount.log() == ""
    railyard("restore", store / "box", out)
    assert snapshot(out / "run") == snapshot(medium)


def test_a_saved_tree_shows_as_it_was(railyard: Railyard, mount: Mounter, box: Path) -> None:
    source = make_awkward_tree(mount.home / "source")
    railyard("save", source, box)
    assert snapshot(mount(box)) == snapshot(source)


def test_old_versions_and_read_only(railyard: Railyard, mount: Mounter, box: Path,
                                    small: Path) -> None:
    railyard("save", small, box, "--name", "first")
    old, watching = mount(box, "--name", "first"), mount(box, "--read-only")
    (mount(box) / "meta/config").write_text("edited")
    assert contents(old) == contents(small)
    assert (watching / "meta/config").read_text() == "edited"
    for folder in (old, watching):
        with pytest.raises(OSError) as refusal:
            (folder / "new").touch()
        assert refusal.value.errno == errno.EROFS
    railyard("unmount", old, watching)


def test_edits_do_not_crowd_the_versions(railyard: Railyard, mount: Mounter, box: Path,
                                         small: Path) -> None:
    railyard("save", small, box, "--name", "first")
    folder = mount(box)
    for index in range(20):
        (folder / f"{index}").write_text("x")
    assert railyard.version_names(box) == ["first"]
    assert railyard.json("cont", "query", box)["bytes"] == 300_002 + 20


def test_both_commands_are_safe_to_repeat(railyard: Railyard, mount: Mounter, box: Path) -> None:
    folder = mount.home / "a b,c\\d"
    for job in [railyard.start("mount", box, folder) for _ in range(3)]:
        job.finish()
    assert railyard("mount", "box/", f"{folder.name}/").text.startswith("already mounted")
    assert mounts_below(mount.home) == [folder] and len(mount.daemons()) == 1
    for words in ([mount.home / "other", folder], [box, folder, "--read-only"]):
        assert str(box) in railyard.fails(Exit.CONFLICT, "mount", *words)
    railyard("unmount", f"{folder.name}/.")
    assert railyard("unmount", folder, "missing").text.count("nothing is mounted") == 2


@pytest.mark.parametrize("code, words, culprit", [
    (Exit.INVALID, "a m b", "'b' has no DIR"),
    (Exit.INVALID, "a m --staging-size lots", "lots"),
    (Exit.INVALID, "a m --name v --write-back", "--write-back"),
    (Exit.INVALID, "a m b n --foreground", "--foreground"),
    (Exit.INVALID, "a s3://lab/m", "not a local folder"),
    (Exit.INVALID, "m/box m", "would hide the container"),
    (Exit.INVALID, "a m --staging m/staging", "would hide the staging"),
    (Exit.NOT_FOUND, "a m --read-only", "no container"),
    (Exit.NOT_FOUND, "box m --name second", "second"),
    (Exit.NOT_FOUND, "box m --staging nowhere", "nowhere"),
    (Exit.CONFLICT, "box small/weights", "weights"),
    (Exit.UNAVAILABLE, "s3://lab/a m --transaction-timeout 1", "127.0.0.1"),
])
def test_a_failure_is_one_message_and_no_mount(railyard: Railyard, mount: Mounter, small: Path,
                                               code: int, words: str, culprit: str) -> None:
    railyard("save", small, "box")
    absolute = [mount.home / word if word == "m" else word for word in words.split()]
    assert culprit in railyard.fails(code, "mount", *absolute)
    assert mounts_below(mount.home) == [] and mount.daemons() == []


def test_the_command_works_without_the_daemon(railyard: Railyard, tmp_path: Path) -> None:
    install(tmp_path / "prefix", "railyard")
    (tmp_path / "prefix/libexec/railyard-fuse").unlink(missing_ok=True)
    command = replace(railyard, executable=str(tmp_path / "prefix/bin/railyard"))
    assert b"libfuse" not in subprocess.check_output(["ldd", command.executable])
    assert "libfuse" in command.fails(Exit.UNSUPPORTED, "mount", "box", "folder")


def test_several_containers_on_several_hosts(railyard: Railyard, mount: Mounter) -> None:
    first, second = mount.home / "first", mount.home / "second"
    hosts = ["--hosts", "n[1-3]", "--launcher", "local"]
    assert "3 hosts" in railyard("mount", "a", first, "b", second, "--write-back", *hosts).text
    assert mounts_below(mount.home) == [first, second]
    (second / "file").write_text("kept")
    assert "3 of 3 hosts; n1: " in railyard.fails(Exit.CONFLICT, "mount", "b", first, *hosts)
    railyard("unmount", "first", "second", *hosts)
    assert mounts_below(mount.home) == [] and mount.daemons() == []
    assert (mount("b") / "file").read_text() == "kept"


def test_a_stale_mount_is_cleared(railyard: Railyard, mount: Mounter, box: Path) -> None:
    folder = mount(box)
    (folder / "file").write_text("kept")
    mount.kill(folder)
    assert (mount(box, at=folder) / "file").read_text() == "kept"
    assert mounts_below(mount.home) == [folder]
    mount.kill(folder)
    assert "stale" in railyard("unmount", f"{folder}/").text

    mount.kill(mount(box, "--write-back", at=folder))
    assert "may be lost" in railyard.fails(Exit.OUTCOME_UNKNOWN, "unmount", folder)
    assert mounts_below(mount.home) == []


def test_a_mount_in_use_stays(railyard: Railyard, mount: Mounter, box: Path) -> None:
    busy, idle = mount(box), mount(box)
    with open(busy / "file", "w"):
        assert "in use" in railyard.fails(Exit.CONFLICT, "unmount", busy, idle)
    assert mounts_below(mount.home) == [busy]
    assert "umount" in railyard.fails(Exit.INVALID, "unmount", "/proc")


def test_sigterm_commits_and_unmounts(railyard: Railyard, mount: Mounter, box: Path) -> None:
    folder = mount.home / "folder"
    job = railyard.start("mount", box, folder, "--foreground")
    job.wait_until(lambda: mounts_below(folder))
    with suppress(OSError), open(folder / "open", "wb", buffering=0) as file:
        file.write(b"never closed")
        job.process.send_signal(signal.SIGTERM)
        job.finish()
    assert job.process.returncode == 0 and mounts_below(folder) == []
    assert (mount(box) / "open").read_text() == "never closed"


def test_unmount_fails_until_it_can_commit(railyard: Railyard, mount: Mounter, s3: Place,
                                           gateway: Gateway) -> None:
    folder = mount.via(gateway)(s3 / "box", "--write-back")
    gateway.inject(faults.refuse(403, "AccessDenied"), when=is_log_write)
    (folder / "file").write_text("late")
    result = railyard("unmount", folder, code=None)
    assert result.code != Exit.OK and "stays mounted" in result.message
    assert (folder / "file").read_text() == "late"
    gateway.reset()
    railyard("unmount", folder)
    assert (mount(s3 / "box") / "file").read_text() == "late"


def test_close_fails_if_it_cannot_commit(mount: Mounter, s3: Place, gateway: Gateway) -> None:
    folder = mount.via(gateway)(s3 / "box")
    gateway.inject(faults.refuse(403, "AccessDenied"), when=is_log_write)
    with pytest.raises(OSError):
        (folder / "file").write_text("refused")
    assert f"{folder}: " in mount.log() and "AccessDenied" in mount.log()


def test_an_unreachable_store_gives_errors(railyard: Railyard, mount: Mounter, s3: Place,
                                           gateway: Gateway, small: Path) -> None:
    railyard("save", small, s3 / "box")
    folder = mount.via(gateway)(s3 / "box", "--retry-count", "0")
    with open(folder / "weights", "rb", buffering=0) as file:
        gateway.inject(faults.drop)
        for attempt in (file.readall, (folder / "meta/config").read_bytes):
            with pytest.raises(OSError) as failure:
                attempt()
            assert failure.value.errno != errno.ENOENT
        assert str(gateway.port) in mount.log()
        gateway.reset()

        def is_readable() -> bool:
            with suppress(OSError):
                assert os.pread(file.fileno(), MIB, 0) == (small / "weights").read_bytes()
                return True
            return False
        eventually(is_readable)


def test_damage_is_an_error(railyard: Railyard, mount: Mounter, box: Path, small: Path) -> None:
    railyard("save", small, box, "--name", "v")
    Folder(box).write("v/weights", flip_bit((small / "weights").read_bytes()))
    with pytest.raises(OSError) as failure:
        (mount(box) / "weights").read_bytes()
    assert failure.value.errno == errno.EIO and "weights" in mount.log()


def test_reading_again_comes_from_the_page_cache(railyard: Railyard, mount: Mounter, s3: Place,
                                                 gateway: Gateway, large: Path) -> None:
    if os.geteuid() != 0:
        pytest.skip("needs root, to lock the file in memory")
    railyard("save", large, s3 / "box")
    folder = mount.via(gateway)(s3 / "box", "--memory", "16M")
    expected = contents(large)
    assert contents(folder) == expected
    # Locked pages are safe from the kernel's reclaim, but the mount can still drop them.
    with (open(folder / "weights", "rb") as file,
          mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | MAP_LOCKED, mmap.PROT_READ)):
        (mount(s3 / "box") / "other").write_text("a commit that leaves the file alone")
        gateway.reset()
        assert contents(folder)["weights"] == expected["weights"]
        assert gateway.bytes(is_download) < MIB


def test_a_file_may_be_larger_than_the_staging_space(mount: Mounter, box: Path) -> None:
    data = noise(24 * MIB + 1)
    (mount(box, "--staging", mount.home, "--staging-size", "4M") / "file").write_bytes(data)
    assert (mount(box) / "file").read_bytes() == data


def test_a_file_may_be_larger_than_the_staging_disk(mount: Mounter, box: Path,
                                                    tiny_disk: Path) -> None:
    data = noise(12 * MIB)
    with open(mount(box, "--staging", tiny_disk) / "file", "wb", buffering=0) as file:
        # No chunk is full before the disk is.
        for offset in [*range(0, len(data), 2 * MIB), *range(MIB, len(data), 2 * MIB)]:
            assert os.pwrite(file.fileno(), data[offset:offset + MIB], offset) == MIB
    assert (mount(box) / "file").read_bytes() == data


def test_a_write_back_mount_is_not_saved_over_itself(railyard: Railyard, mount: Mounter,
                                                     box: Path) -> None:
    folder = mount(box, "--write-back")
    (folder / "below").mkdir()
    for source in (folder, folder / "below"):
        assert "snapshot" in railyard.fails(Exit.INVALID, "save", source, box)
    railyard("save", folder, "other", "--allow-empty")


def test_a_childs_close_does_not_hide_a_lost_write(mount: Mounter, box: Path) -> None:
    here, there = mount(box), mount(box)
    with open(here / "file", "wb", buffering=0) as file:
        os.fsync(file.fileno())
        file.write(b"lost")
        (there / "file").unlink()
        subprocess.run(["true"], check=True)
        with pytest.raises(OSError) as refusal:
            file.close()
        assert refusal.value.errno == errno.ESTALE


def test_a_pools_quota_holds_for_edits(railyard: Railyard, mount: Mounter) -> None:
    railyard("pool", "create", "pool", "--target=a", "--target=b", "--quota", "5M")
    railyard("cont", "create", "pool/box", "--oclass", "RP_2")
    folder = mount("pool/box")
    (folder / "first").write_bytes(noise(2 * MIB))
    assert railyard.json("pool", "query", "pool")["used_bytes"] == 4 * MIB
    assert shutil.disk_usage(folder) == (5 * MIB, 4 * MIB, MIB)
    with pytest.raises(OSError) as refusal:
        (folder / "second").write_bytes(noise(MIB))
    assert refusal.value.errno == errno.EDQUOT and "quota" in mount.log()

    for file in folder.iterdir():
        file.unlink()
    railyard("unmount", folder)
    railyard("prune", "pool/box", "--keep", "1")
    assert railyard.json("pool", "query", "pool")["used_bytes"] == 0
    (mount("pool/box") / "second").write_bytes(noise(2 * MIB))


def test_a_destroyed_container_is_not_written_to(railyard: Railyard, mount: Mounter,
                                                 store: Place) -> None:
    folder = mount(store / "box")
    (folder / "file").write_text("old")
    railyard("cont", "destroy", store / "box")
    for change in ((folder / "folder").mkdir, lambda: (folder / "file").write_text("new")):
        with pytest.raises(OSError) as refusal:
            change()
        assert refusal.value.errno == errno.ESTALE
    assert store.paths() == [] and "has been destroyed" in mount.log()

    (mount(store / "box", at=folder) / "other").write_text("anew")
    assert [(file.name, file.read_text()) for file in mount(store / "box").iterdir()] == [
        ("other", "anew")]


@pytest.fixture
def public() -> Iterator[Path]:
    """Unlike tmp_path, any user can reach it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@pytest.mark.usefixtures("mount")
def test_an_ordinary_user(public: Path) -> None:
    need_namespaces()
    install(public / "prefix", "railyard")
    # The device and the mounts are the namespace's own, and its processes end with its first.
    # fusermount3 reads /etc/mtab, which a system that has never booted lacks.
    prepare = """set -e; mkdir dev; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229
        mount --bind dev/fuse /dev/fuse
        cp -a /etc dev; ln -sf /proc/self/mounts dev/etc/mtab; mount --bind dev/etc /etc
        exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -ec "$0" """
    use = """railyard mount box folder --foreground &
        until grep -q " $PWD/folder " /proc/mounts; do kill -0 $!; sleep 0.1; done
        echo kept > folder/file; kill -9 $!; wait
        railyard mount box folder; cat folder/file; stat -c %u folder/file
        (cd folder; railyard unmount . || echo $?); railyard unmount folder; ls folder"""
    result = subprocess.run(
        ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", prepare, use],
        cwd=public, capture_output=True, text=True, timeout=PATIENCE_S,
        env={"PATH": f"{public}/prefix/bin:/usr/bin:/bin", "RAILYARD_QUIET": "1"})
    assert (result.returncode, result.stdout.split()) == (0, ["kept", "65534", "4"]), result
