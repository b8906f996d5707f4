"""The prefetching reader, driven from Python."""

import hashlib
import signal
from collections.abc import Mapping
from pathlib import Path

import pytest

from harness import faults
from harness.command import Railyard
from harness.gateway import Gateway
from harness.messages import is_download, is_probe
from harness.places import Place
from harness.python import Python, said_by
from harness.tls import certify
from harness.trees import flip_bit, make_tree, noise

MIB = 1 << 20
READ = """
    with railyard.Reader(args[0], args[2:], **json.loads(args[1])) as reader:
        for sample in reader:
            if sample.offset == 0:
                digest = hashlib.md5()
            digest.update(sample.data)
            if sample.offset + len(sample.data) == sample.size:
                assert sample.latency > 0
                say([sample.name, digest.hexdigest()])
"""


def digests(files: Mapping[str, bytes], names: list[str]) -> list[list[str]]:
    return [[name, hashlib.md5(files[name]).hexdigest()] for name in names]


def few(place: Place, count: int = 4) -> dict[str, bytes]:
    files = {f"f{number}": noise(1000 + number, number) for number in range(count)}
    place.fill(files)
    return files


def test_any_sizes_come_in_order(railyard: Railyard, python: Python, store: Place,
                                 tmp_path: Path) -> None:
    files = {"empty": b"", "a b/é+%": noise(17), "mid": noise(MIB + 1), "big": noise(9 * MIB + 3)}
    make_tree(tmp_path / "source", files)
    railyard("cp", "-r", "source", store / "plain")
    railyard("save", "source", store / "box")
    names = ["mid", "big", "empty", "big", "a b/é+%", "mid", "empty", "a b/é+%"]
    for place, container in (("plain", "false"), ("box", "true")):
        for pieces in ("false", "true"):
            options = f'{{"memory": "8MiB", "container": {container}, "in_pieces": {pieces}}}'
            assert python(READ, store / place, options, *names) == digests(files, names)


def test_a_small_object_takes_one_request(python: Python, s3: Place, gateway: Gateway) -> None:
    files = {**few(s3), "empty": b"", "largest": noise(MIB)}
    s3.fill(files)
    reading = Python(python.command.via(gateway).without_hedging())
    assert reading(READ, s3 / "", "{}", *files) == digests(files, list(files))
    requests = gateway.requests(lambda request: not is_probe(request))
    assert len(gateway.requests(is_download)) == len(requests) == len(files)


def test_versions_and_windows_of_names(railyard: Railyard, python: Python, tmp_path: Path) -> None:
    for name in ("old", "new"):
        make_tree(tmp_path / name, {f"d/{n}": f"{name}{n}".encode() for n in range(50)})
        railyard("save", name, "box", "--name", name, "--pack")
    python("""
        order = [n * 37 % 50 for n in range(4000)]
        for version, options in (("old", {"version": "old"}), ("new", {"container": True})):
            kept = list(railyard.Reader("box", (f"d/{n}" for n in order), **options))
            assert [sample.data for sample in kept] == [f"{version}{n}".encode() for n in order]
        with raises(FileNotFoundError, "nosuch"):
            next(railyard.Reader("box", ["d/1"], version="nosuch"))
        with raises(FileNotFoundError, "no regular file d"):
            next(railyard.Reader("box", ["d"], container=True))
        for name in ("../box", "/d/1", "d/", ""):
            with raises(OSError, "give a file's path"):
                railyard.Reader("box", [name])
    """)


def test_a_failure_comes_in_its_turn(python: Python, store: Place) -> None:
    few(store)
    python("""
        reader = railyard.Reader(args[0], ["f0", "absent", "f1"])
        assert next(reader).name == "f0"
        with raises(FileNotFoundError, "absent"):
            next(reader)
        assert [sample.name for sample in reader] == ["f1"]
    """, store / "")


@pytest.mark.parametrize("fault", [faults.corrupt_reply, faults.cut_reply, faults.internal_error])
def test_passing_faults_are_mended(python: Python, s3: Place, gateway: Gateway, fault) -> None:
    files = few(s3, 1)
    rule = gateway.inject(fault, is_download, times=1)
    assert python.via(gateway)(READ, s3 / "", "{}", *files) == digests(files, list(files))
    assert rule.fired


def test_damage_is_never_returned(railyard: Railyard, python: Python, s3: Place, gateway: Gateway,
                                  small: Path) -> None:
    railyard("save", small, s3 / "box", "--name", "v")
    s3.write("box/v/weights", flip_bit(s3.read("box/v/weights")))
    script = """
        with raises(OSError, "checksum"):
            next(railyard.Reader(args[0], ["weights"], container=args[0].endswith("box")))
    """
    python(script, s3 / "box")
    # The sound object beside it shows that ETags are MD5s here.
    gateway.inject(faults.corrupt_reply,
                   lambda request: is_download(request) and request.path.endswith("weights"))
    python.via(gateway)(script, s3 / "box/v")


def test_a_straggler_is_raced(python: Python, s3: Place, gateway: Gateway) -> None:
    files = few(s3)
    rule = gateway.hang(is_download, after=40, times=1)
    names = list(files) * 15
    assert python.via(gateway)(READ, s3 / "", "{}", *names) == digests(files, names)
    assert rule.fired


def test_it_fetches_ahead_within_the_budget(python: Python, tmp_path: Path) -> None:
    make_tree(tmp_path, {"small": noise(300_000), "large": noise(20 * MIB)})
    python("""
        import time
        for name, pieces in (("small", False), ("large", False), ("large", True)):
            reader = railyard.Reader(".", [name] * 100, memory="8MiB", in_pieces=pieces)
            taken = 0
            for _ in range(3):
                while reader.totals().moved_bytes < taken + 2**21:
                    time.sleep(0.01)
                time.sleep(0.05)
                assert reader.totals().moved_bytes <= taken + 7 * 2**20
                taken += len(next(reader).data)
            del reader  # The next would find the budget taken, and wait to be asked.
    """)


def test_a_full_reader_stops_no_save_and_no_other_reader(python: Python, s3: Place,
                                                         tmp_path: Path) -> None:
    make_tree(tmp_path, {"sample": noise(300_000), "state/weights": noise(9 * MIB)})
    python("""
        import time
        os.environ["RAILYARD_MEMORY"] = "8MiB"
        readers = [railyard.Reader(".", ["sample"] * 50) for _ in range(5)]
        while sum(reader.totals().moved_bytes for reader in readers) < 5 * 2**20:
            time.sleep(0.01)
        assert railyard.save("state", args[0]).files == 1
        # Each may have the next sample, whatever is left, and several may decide at once.
        assert sum(reader.totals().moved_bytes for reader in readers) < 10 * 2**20
        assert [len(list(reader)) for reader in reversed(readers)] == [50] * 5
    """, s3 / "box")


def test_a_forked_child_goes_on(python: Python, s3: Place) -> None:
    files = few(s3)
    said = python("""
        reader = railyard.Reader(args[0], args[1:])
        first = next(reader)
        child = os.fork()
        if child:
            assert os.waitpid(child, 0)[1] == 0
        say([[each.name, hashlib.md5(each.data).hexdigest()] for each in [first, *reader]])
    """, s3 / "", *files)
    assert said == [digests(files, list(files))] * 2


def test_a_fork_catches_no_lock_of_a_library(python: Python, s3: Place, new_gateway,
                                             tmp_path: Path) -> None:
    """The first requests of a process take the most locks, so each round has a new parent."""
    context, bundle = certify(tmp_path, "IP:127.0.0.1")
    gateway = new_gateway(tls=context)
    Python(python.command.via(gateway).with_env(AWS_CA_BUNDLE=bundle))("""
        import signal, time
        def in_child(action):
            if child := os.fork():
                return child
            signal.alarm(100)
            os._exit(not action())
        def all_succeed(children):
            return not any([os.waitpid(child, 0)[1] for child in children])
        def read_and_fork():
            reader = railyard.Reader(args[0], args[1:], quiet=True)
            return all_succeed([time.sleep(0.0005) or in_child(lambda: len(list(reader)) == 4)
                                for _ in range(4)])
        assert all(all_succeed([in_child(read_and_fork)]) for _ in range(3))
    """, s3 / "", *few(s3))


def test_closing_wakes_a_thread_that_waits(python: Python, gateway: Gateway) -> None:
    gateway.hang(is_download)
    python.via(gateway)("""
        import threading
        reader = railyard.Reader("s3://lab/x", ["f"], transaction_timeout=600)
        threading.Timer(0.2, reader.close).start()
        with raises((OSError, ValueError)):
            next(reader)
    """)


def test_ctrl_c_during_a_read_loses_no_byte(python: Python, s3: Place, gateway: Gateway,
                                            railyard: Railyard, small: Path) -> None:
    railyard("save", small, s3 / "box", "--name", "v")
    rule = gateway.hang(lambda request: request.path.endswith("/weights"))
    job = python.via(gateway).start("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        file = railyard.open(args[0], "weights", "rb", transaction_timeout=600, quiet=True)
        with raises(KeyboardInterrupt):
            file.read(10)
        Path("interrupted").touch()
        assert file.read() == Path("small/weights").read_bytes()
    """, s3 / "box")
    job.wait_until(lambda: rule.fired)
    job.process.send_signal(signal.SIGINT)
    job.wait_until((small.parent / "interrupted").exists)
    gateway.reset()
    job.finish()


@pytest.mark.parametrize("call", [
    "next(railyard.Reader('s3://lab/x', ['f']))", "railyard.versions('s3://lab/x')",
    "railyard.open('s3://lab/x', 'f')", "railyard.Checkpointer('s3://lab/x', cache='.').wait()"])
def test_ctrl_c_is_answered(python: Python, gateway: Gateway, call: str) -> None:
    gateway.hang(lambda request: request.path != "/")
    job = python.via(gateway).start(f"""
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.environ.update(RAILYARD_TRANSACTION_TIMEOUT="600", RAILYARD_QUIET="1")
        with raises(KeyboardInterrupt):
            {call}
            while True:  # pause() would miss a signal that came just before it.
                time.sleep(0.01)
        say("interrupted")
    """)
    job.wait_until(gateway.requests)
    job.process.send_signal(signal.SIGINT)
    assert said_by(job) == ["interrupted"]
