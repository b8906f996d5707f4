"""A file that Python opens with "w" or "x" is committed whole or not at all."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from harness import faults
from harness.command import Railyard
from harness.gateway import Gateway
from harness.needs import need
from harness.places import Place
from harness.python import Python

OPENERS = {
    "railyard": "lambda name, mode: railyard.open('box', name, mode)",
    "fsspec": "lambda name, mode: fsspec.open('railyard://box:/' + name, mode)",
    "filesystem": "lambda name, mode: fsspec.filesystem('railyard').open('box:/' + name, mode)",
}


@pytest.mark.parametrize("way", OPENERS)
def test_an_exception_leaves_the_old_file(python: Python, way: str) -> None:
    need(way == "railyard" or bool(find_spec("fsspec")), "fsspec")
    python(f"""
        {"" if way == "railyard" else "import fsspec, railyard.fsspec"}
        opened = {OPENERS[way]}
        with opened("model", "wb") as file:
            file.write(b"good")
        for name, mode, half in (("model", "wb", bytes(9 << 20)), ("model", "w", "half"),
                                 ("model", "w+b", b""), ("new", "xb", b"half")):
            for error in (MemoryError(), KeyboardInterrupt(), SystemExit(1)):
                with raises(type(error)), opened(name, mode) as file:
                    file.write(half)
                    file.flush()
                    with opened("other", "wb") as other:
                        other.write(b"other")
                    raise error
                with opened("model", "rb") as file:
                    assert file.read() == b"good"
        with raises(FileNotFoundError), opened("new", "rb"):
            pass
    """)


def test_what_was_finished_is_kept_despite_an_exception(python: Python) -> None:
    assert python("""
        class Reporter:
            def __enter__(self): pass
            def __exit__(self, *error):
                with railyard.open("box", "exit", "w") as file:
                    file.write("exit")

        log = railyard.open("box", "handler", "w")
        try:
            with Reporter(), railyard.open("box", "appended", "a") as file:
                file.write("appended")
                1 / 0
        except ZeroDivisionError:
            log.write("handler")
            log.close()
        with raises(SystemExit), railyard.open("box", "done", "w") as file:
            file.write("done")
            sys.exit(0)
        railyard.open("box", "dropped", "w").write("dropped")
        for name in args:
            say(railyard.open("box", name).read())
    """, *(names := ["exit", "appended", "handler", "done", "dropped"])) == names


def test_a_failed_upload_leaves_the_old_file(python: Python, s3: Place, gateway: Gateway) -> None:
    python("railyard.open(args[0], 'model', 'w').write('good')", s3 / "box")
    gateway.inject(faults.refuse(403, "QuotaExceeded"), lambda request: (
        request.method == "PUT" and "/.railyard/data/" in request.path))
    python.via(gateway)("""
        with raises(OSError, "Quota"), railyard.open(args[0], "model", "w") as file:
            file.write("half")
    """, s3 / "box")
    assert python("say(railyard.open(args[0], 'model').read())", s3 / "box") == ["good"]


def test_fsspec_copies_harm_nothing(railyard: Railyard, python: Python, small: Path) -> None:
    need(bool(find_spec("fsspec")), "fsspec")
    railyard("save", small, "box", "--name", "v")
    python("""
        import fsspec, railyard.fsspec
        os.umask(0o022)
        tree = fsspec.filesystem("railyard")
        os.symlink("box/v/weights", "link")
        for target in ("box/v/weights", "box/v/new/file", "box/.railyard/head", "link"):
            with raises(OSError, "name another place"):
                tree.get_file("box:/meta/config", target)

        Path("secret").touch(0o600)
        tree.put_file("secret", "other:/a")
        tree.cp_file("other:/a", "other:/b")
        tree.get_file("other:/b", "back")
        assert tree.info("other:/b")["mode"] == os.stat("back").st_mode & 0o777 == 0o600

        tree.pipe("other:/d/kept", b"kept")
        tree.get_file("other:/d/kept", "out/kept")
        os.unlink("box/v/weights")
        for call, target in ((tree.get_file, "out/kept"), (tree.cp_file, "other:/d/kept")):
            with raises(OSError, "damaged"):
                call("box:/weights", target)
        assert Path("out/kept").read_bytes() == tree.cat_file("other:/d/kept") == b"kept"
        assert os.listdir("out") == ["kept"]

        tree.pipe("other:/d/kept", b"")
        tree.rm("other:/d", recursive=True)
        tree.pipe("other:/d/again", b"again")
        assert tree.info("other:/d/again")["size"] == 5
    """)
    railyard("verify", "other")


def test_an_exception_in_async_code_leaves_the_old_file(python: Python) -> None:
    assert python("""
        import asyncio, contextlib
        async def write(text, fails):
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(railyard.open("box", "model", "w")).write(text)
                1 / (not fails)
        asyncio.run(write("good", False))
        with raises(ZeroDivisionError):
            asyncio.run(write("half", True))
        with railyard.open("box", "model") as file:
            say(file.read())
    """) == ["good"]
