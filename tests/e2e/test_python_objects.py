"""Python's calls on plain objects, their asyncio forms, and the stand-in for s3dlio."""

from pathlib import Path

from harness.command import Railyard
from harness.gateway import Gateway
from harness.messages import is_upload
from harness.places import Place
from harness.python import Python
from lab import testbed


def test_objects_go_to_and_from_memory(python: Python, store: Place) -> None:
    python("""
        import array, random
        root = args[0]
        files = {f"{root}/d/{size}": random.Random(size).randbytes(size)
                 for size in (0, 1, 70_000, (17 << 20) + 5)}
        for name, content in files.items():
            railyard.put(name, content)
            assert railyard.get(name) == content and railyard.stat(name).bytes == len(content)
            for offset, length in ((0, 0), (3, 10), (5, None), (69_999, 12 << 20), (1 << 40, 1)):
                assert railyard.get_range(name, offset, length) == content[offset:][:length]
        assert railyard.get_many([*files] * 2) == [*files.values()] * 2
        assert railyard.get_many([]) == []

        railyard.put(root + "/odd name?#%", memoryview(array.array("i", range(6)))[::2])
        assert railyard.get(root + "/odd name?#%").cast("i").tolist() == [0, 2, 4]
        assert [(each.path, each.type) for each in railyard.list(root)] == [
            ("d", "folder"), ("odd name?#%", "file")]
        assert sum(each.bytes for each in railyard.list(root + "/d", recursive=True)) == sum(
            map(len, files.values()))
        assert railyard.exists(root + "/d") and not railyard.exists(root + "/e")
        for call in (railyard.get, railyard.stat, railyard.list, railyard.remove):
            with raises(FileNotFoundError, "/e"):
                call(root + "/e")
        with raises(IsADirectoryError):
            railyard.put(root + "/d", b"")
        with raises(OSError):
            railyard.put(root + "/d/1/below", b"")
        with raises(ValueError, "negative"):
            railyard.get_range(root + "/d/1", -1)
        with raises(OSError, "is a folder"):
            railyard.remove(root + "/d")
        assert railyard.remove(root + "/d", recursive=True) == 4
    """, store / "plain")


def test_a_stream_appears_whole_or_not_at_all(python: Python, store: Place) -> None:
    python("""
        import warnings
        name, piece = args[0] + "/stream", bytearray(5 << 20)
        with railyard.Writer(name) as writer:
            for number in range(5):
                piece[:] = bytes([number]) * len(piece)
                writer.write(piece)
            assert not railyard.exists(name)
        whole = b"".join(bytes([number]) * len(piece) for number in range(5))

        with raises(KeyError), railyard.Writer(name) as writer:
            writer.write(bytes(20 << 20))
            raise KeyError
        with warnings.catch_warnings(record=True) as caught:
            railyard.Writer(name).write(b"dropped")
        assert "never closed" in str(caught[0].message) and railyard.get(name) == whole

        # Together they pass the budget, and all are of one thread.
        writers = [railyard.Writer(f"{name}-{number}", memory="32M") for number in range(6)]
        for writer in writers * 2:
            writer.write(piece)
        if os.fork() == 0:
            with raises(OSError, "only the process"):
                writers[0].close()
            sys.exit()
        assert os.wait()[1] == 0
        for writer in writers:
            writer.close()
            assert railyard.get(writer.name) == piece * 2
    """, store / "plain")


def test_small_objects_cost_a_request_each_and_spare_versions(
        railyard: Railyard, python: Python, s3: Place, gateway: Gateway, small: Path) -> None:
    railyard("save", small, s3 / "box")
    [folder] = {path.split("/")[1] for path in s3.paths("box") if "/.railyard/" not in path}
    python("""
        railyard.put(args[0] + "/own", b"")
        for name in (args[1] + "/new", ".railyard/new", ".railyard"):
            with raises(OSError):
                railyard.put(f"{args[0]}/{name}", b"")
    """, s3 / "box", folder)
    python.via(gateway)("""
        for number in range(100):
            railyard.put(f"{args[0]}/{number}", b"x")
    """, s3 / "plain")
    assert 100 <= len(gateway.requests()) < 150


def test_a_missing_bucket_or_store_is_not_absence(python: Python, s3: Place,
                                                  dead_port: int) -> None:
    python("""
        with raises(FileNotFoundError, "bucket"):
            railyard.exists("s3://no-such-bucket/a")
        with raises(OSError):
            railyard.exists(args[0], endpoints=args[1], retry_count=0, transaction_timeout=1)
    """, s3 / "a", f"http://127.0.0.1:{dead_port}")


def test_credentials_can_be_arguments(python: Python, s3: Place) -> None:
    python("""
        os.environ.update(AWS_ACCESS_KEY_ID="other", AWS_SESSION_TOKEN="stale")
        keys = {"aws_access_key_id": args[1], "aws_secret_access_key": args[2]}
        with raises(PermissionError):
            railyard.put(args[0], b"x")
        os.environ["RAILYARD_PROFILE"] = "missing"
        railyard.put(args[0], b"x", **keys, aws_region=args[3])
        assert railyard.get(args[0], **keys) == b"x"
        with raises(ValueError, "both"):
            railyard.get(args[0], aws_access_key_id=args[1])
        with raises(ValueError, "contradict"):
            railyard.get(args[0], anonymous=True, **keys)
    """, s3 / "a", testbed.ACCESS_KEY, testbed.SECRET_KEY, testbed.REGION)


def test_transfers_report_their_progress(python: Python, small: Path) -> None:
    python("""
        import contextlib, io
        for call in (lambda **how: railyard.save(args[0], "box", **how),
                     lambda **how: railyard.restore("box", "out", **how),
                     lambda **how: railyard.put("a", bytes(1000), **how),
                     lambda **how: railyard.get("a", **how)):
            call(progress=(seen := []).append)
            assert seen[-1].moved_bytes + seen[-1].skipped_bytes == seen[-1].bytes > 0, seen

        class Terminal(io.StringIO):
            def isatty(self): return True
        for stream in (Terminal(), io.StringIO()):
            with contextlib.redirect_stderr(stream):
                railyard.put("a", bytes(3 << 20), progress=True)
            assert "100% 3.0 MiB of 3.0 MiB" in stream.getvalue()
            assert (chr(13) in stream.getvalue()) == stream.isatty()
    """, small)


def test_asyncio_calls_overlap_and_can_be_cancelled(python: Python, s3: Place,
                                                    gateway: Gateway) -> None:
    def is_gathered(request):
        return is_upload(request) and "/many/" in request.path

    gateway.hold(is_gathered, until=lambda: len(gateway.requests(is_gathered)) >= 40)
    gateway.hang(lambda request: request.path.endswith("/silent"))
    python.via(gateway)("""
        import asyncio
        from railyard import aio
        async def main(root):
            names = [f"{root}/many/{number}" for number in range(40)]
            await asyncio.gather(*(aio.put(name, name.encode()) for name in names))
            assert await aio.get_many(names) == [name.encode() for name in names]
            assert len(await aio.list(root + "/many")) == 40
            async with aio.Writer(root + "/stream") as writer:
                await asyncio.gather(*(writer.write(b"%d" % number) for number in range(10)))
            assert await aio.get_range(root + "/stream", 2, 3) == b"234"
            with raises(KeyError):
                async with aio.Writer(root + "/stream") as writer:
                    await writer.write(b"half")
                    raise KeyError
            assert (await aio.stat(root + "/stream")).bytes == 10
            assert await aio.remove(root + "/stream") and not await aio.exists(root + "/stream")
            for call in (aio.get(root + "/silent", transaction_timeout=1000),
                         aio.put(root + "/silent", b"x", transaction_timeout=1000)):
                with raises(asyncio.TimeoutError):
                    await asyncio.wait_for(call, 0.3)
        asyncio.run(main(args[0]))
    """, s3 / "plain")


def test_containers_and_pools_are_managed(python: Python, small: Path) -> None:
    python("""
        from datetime import datetime, timezone
        pool = railyard.create_pool("pool", ["t1", "t2"], quota="1G")
        assert [target.number for target in pool.targets] == [1, 2] and pool.quota_bytes == 1 << 30
        assert railyard.create_container("pool/box", oclass="RP_2", keep=5).keep == 5
        for name in "abc":
            railyard.save(args[0], "pool/box", name)
        railyard.set_attr("pool/box", "lr", 0.5)
        [box] = railyard.list_containers("pool")
        assert (box.attrs, box.newest) == ({"lr": "0.5"}, "c") == (
            railyard.query_container("pool/box").attrs, "c")
        assert railyard.rollback("pool/box", "a").made_from == "a"
        for dry_run in (True, False):
            removal = railyard.prune("pool/box", keep=2, dry_run=dry_run)
            assert [version.name for version in removal.versions] == ["a", "b"]
        with raises(ValueError, "either"):
            railyard.prune("pool/box")
        assert {each.path for each in railyard.list("pool/box", version="c")} == set(
            os.listdir(args[0]))

        max(Path("t1").rglob("*"), key=lambda path: path.is_file() * path.stat().st_size).unlink()
        assert all(each.repairable for each in railyard.verify("pool/box").damage)
        assert railyard.verify("pool/box", repair=True).repaired_count > 0
        assert railyard.verify("pool/box").damage == railyard.transfers("pool/box") == []
        with raises(FileNotFoundError):
            railyard.cancel_transfer("pool/box", "0123")
        os.mkdir("cache")
        assert railyard.scavenge("cache", "pool/box") == []
        halt = railyard.Halt(checkpoints=2, before=datetime(2040, 1, 2, tzinfo=timezone.utc))
        railyard.set_halt("pool/box", halt)
        assert railyard.get_halt("pool/box") == halt

        assert len(railyard.destroy_container("pool/box").versions) == 2
        assert railyard.query_pool("pool").container_count == 0
        assert railyard.destroy_pool("pool") == []
    """, small)


def test_s3dlio_is_railyard_only_when_asked(python: Python, s3: Place, tmp_path: Path) -> None:
    (tmp_path / "dlio.py").write_text("""if True:
        import multiprocessing, os, sys, s3dlio

        def save(uri):
            writer = s3dlio.MultipartUploadWriter.from_uri(uri, part_size=1 << 24, max_in_flight=2)
            assert sum(writer.write(bytes([number]) * (5 << 20)) for number in range(4)) == 20 << 20
            assert writer.close() == {"total_bytes": 20 << 20, "parts": 3, "etag": None}
            os._exit(0)

        def train(uris):
            items = s3dlio.PyBytesAsyncDataLoader(s3dlio.PyDataset.from_uris(uris),
                                                  {"prefetch": 64, "skip_head": True}).items()
            return [[(item.uri, len(item)) for item in items.collect_batch(2)] for _ in range(3)]

        if __name__ == "__main__":
            root = sys.argv[1]
            assert s3dlio.list(root + "/", recursive=True) == []
            uris = [f"{root}/train/{size}.jpeg" for size in (1, 2, 3)]
            for size, uri in enumerate(uris, 1):
                s3dlio.put_bytes(uri, bytearray(size))
            assert s3dlio.list(root, recursive=True) == uris and s3dlio.exists(uris[0])
            assert s3dlio.list(root, recursive=True, pattern=r"2[.]jpeg$") == uris[1:2]
            assert [(uri, len(view)) for uri, view in s3dlio.get_many(uris)] == [
                *zip(uris, (1, 2, 3))]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(train, [uris]) == [
                    [(uris[0], 1), (uris[1], 2)], [(uris[2], 3)], []]
            saver = multiprocessing.get_context("forkserver").Process(target=save,
                                                                      args=[root + "/state"])
            saver.start()
            saver.join()
            assert saver.exitcode == 0 and len(s3dlio.get(root + "/state")) == 20 << 20
            assert s3dlio.get_range(root + "/state", offset=(5 << 20) - 1, length=2) == b"\\0\\1"
            for call, kind in ((s3dlio.list, OSError), (save, RuntimeError)):
                try:
                    call("s3://no-such-bucket/a")
                except kind:
                    continue
                sys.exit("no error")
    """)
    result = python.command("-m", "railyard.s3dlio", python.command.executable, "dlio.py",
                            s3 / "data")
    assert result.stderr.count("in place of s3dlio") == result.stderr.count("unofficial") == 1
    python("""
        import railyard.s3dlio
        with raises(ImportError):
            import s3dlio
    """)
