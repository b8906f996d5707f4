"""An empty place in a store, which a test can read and tamper with behind the command's back."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote_plus
from xml.etree import ElementTree

from lab.testbed import BUCKET, SIGNED_CURL, Server


class Place(ABC):
    """`place / "a/b"` is a location for the command; the methods take the "a/b"."""

    @abstractmethod
    def __truediv__(self, path: str) -> str: ...

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def write(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None: ...

    @abstractmethod
    def all_paths(self) -> list[str]: ...

    def paths(self, below: str = "") -> list[str]:
        """The files whose paths start so, sorted."""
        return sorted(path for path in self.all_paths() if path.startswith(below))

    def fill(self, files: Mapping[str, bytes]) -> None:
        for path, content in files.items():
            self.write(path, content)

    def contents(self) -> dict[str, bytes]:
        return {path: self.read(path) for path in self.paths()}


@dataclass(frozen=True)
class Folder(Place):
    root: Path

    def __truediv__(self, path: str) -> str:
        return f"{self.root}/{path}"

    def read(self, path: str) -> bytes:
        return (self.root / path).read_bytes()

    def write(self, path: str, content: bytes) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content)

    def delete(self, path: str) -> None:
        (self.root / path).unlink()

    def all_paths(self) -> list[str]:
        return [os.path.relpath(f"{folder}/{name}", self.root)
                for folder, _, names in os.walk(self.root) for name in names]


def unmount(folder: Path) -> None:
    """Like a file system, it leaves an empty folder."""
    folder.rename(folder.with_suffix(".away"))
    folder.mkdir()


def remount(folder: Path) -> None:
    folder.rmdir()
    folder.with_suffix(".away").rename(folder)


@dataclass(frozen=True)
class Prefix(Place):
    """Reached with curl, which shares no code with Railyard's S3 store."""

    server: Server
    prefix: str

    def __truediv__(self, path: str) -> str:
        return f"s3://{BUCKET}/{self.prefix}/{path}"

    def read(self, path: str) -> bytes:
        return self._curl(self._key(path))

    def write(self, path: str, content: bytes) -> None:
        self._curl(self._key(path), "--request", "PUT", "--data-binary", "@-",
                   "--header", "Content-Type: application/octet-stream", body=content)

    def delete(self, path: str) -> None:
        self._curl(self._key(path), "--request", "DELETE")

    def all_paths(self) -> list[str]:
        query = f"?encoding-type=url&list-type=2&prefix={self.prefix}%2F"
        page = ElementTree.fromstring(self._curl(query))
        assert page.findtext("{*}IsTruncated") == "false"
        return [unquote_plus(key.text or "").removeprefix(f"{self.prefix}/")
                for key in page.iterfind("{*}Contents/{*}Key")]

    def _key(self, path: str) -> str:
        return f"/{self.prefix}/{quote(path)}"

    def _curl(self, target: str, *options: str, body: bytes = b"") -> bytes:
        url = f"{self.server.url}/{BUCKET}{target}"
        return subprocess.check_output([*SIGNED_CURL, "--path-as-is", *options, url], input=body)
