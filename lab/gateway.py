"""Runs ram_gateway, the S3 store that is faster than its client, and reads its counters."""

import json
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

from lab.testbed import Server, make_certificate


class GatewayFailed(Exception):
    pass


@dataclass(frozen=True)
class Counters:
    requests: int
    bytes_in: int
    bytes_out: int
    most_at_once: int
    in_sequence: int  # The longest chain in which each request began after the one before ended.


@dataclass(frozen=True)
class RamGateway(Server):
    def connect(self) -> HTTPConnection:
        address = urlsplit(self.url).netloc
        if self.ca_bundle is None:
            return HTTPConnection(address)
        return HTTPSConnection(address, context=ssl.create_default_context(cafile=self.ca_bundle))

    def take_counters(self) -> Counters:
        """What has happened since the last call."""
        return Counters(**json.loads(self._control("GET", "/_counters")))

    def clear(self) -> None:
        """Removes every object and upload. Their memory is used again."""
        self._control("DELETE", "/_objects")

    def stored_bytes(self, location: str) -> int:
        """The size of the objects whose keys start with BUCKET/PREFIX. The listing is counted."""
        bucket, _, prefix = location.partition("/")
        query, total = {"list-type": "2", "prefix": prefix}, 0
        while True:
            page = ElementTree.fromstring(self._control("GET", f"/{bucket}?{urlencode(query)}"))
            total += sum(int(size.text or 0) for size in page.iterfind("{*}Contents/{*}Size"))
            if not (token := page.findtext("{*}NextContinuationToken")):
                return total
            query["continuation-token"] = token

    def _control(self, method: str, path: str) -> bytes:
        try:
            with closing(self.connect()) as connection:
                connection.request(method, path)
                return connection.getresponse().read()
        except OSError as error:
            raise GatewayFailed(f"{self.url}{path}: {error}") from None


@contextmanager
def ram_gateway(program: Path, *options: str, tls: bool = False) -> Iterator[RamGateway]:
    """The program lists its options when it is run with --help."""
    with tempfile.TemporaryDirectory(prefix="ram-gateway-") as folder:
        words, certificate = [str(program), *options], None
        if tls:
            certificate = make_certificate(Path(folder, "certs"))
            words += ["--certificate", str(certificate),
                      "--key", str(certificate.with_name("private.key"))]
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              text=True) as process:
            try:
                assert process.stdout
                if not (url := process.stdout.readline().strip()):
                    raise GatewayFailed(f"{program} did not start: status {process.wait()}")
                yield RamGateway("ram", url, certificate)
            finally:
                process.kill()
