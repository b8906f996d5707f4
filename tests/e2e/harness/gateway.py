"""A scriptable faulty gateway in front of a real S3 server. Several act as several endpoints.

    gateway.inject(faults.slow_down, when=is_upload, after=2, times=3)
"""

import http.client
import math
import re
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness.command import PATIENCE_S
from harness.messages import Reply, Request, anything, is_data

# A fault gets the request and the way to the real server. It raises ConnectionError to hang up.
Forward = Callable[[Request], Reply]
Fault = Callable[[Request, Forward], Reply]
Matcher = Callable[[Request], bool]

_CHUNK_BYTES = 256 * 1024


@dataclass
class Rule:
    fault: Fault
    when: Matcher
    after: int
    times: float
    matched: int = 0
    fired: int = 0

    def takes(self, request: Request) -> bool:
        if not self.when(request):
            return False
        self.matched += 1
        if self.matched <= self.after or self.fired >= self.times:
            return False
        self.fired += 1
        return True


@dataclass
class Exchange:
    request: Request  # Without its body.
    body_bytes: int  # Of the request, and once it is sent, of the reply too.
    status: int | None = None  # Set just before the reply's last write, so a client sees it set.


def _has_event(connection: socket.socket, event: int) -> bool:
    poller = select.poll()
    poller.register(connection, event)
    return bool(poller.poll(0))


def _has_hung_up(client: socket.socket) -> bool:
    return _has_event(client, select.POLLRDHUP)


class Gateway:
    def __init__(self, server_url: str, tls: ssl.SSLContext | None = None, port: int = 0) -> None:
        self._upstream = server_url.removeprefix("http://")
        self._lock = threading.Condition()
        self._rules: list[Rule] = []
        self._log: list[Exchange] = []
        self._ports: set[int] = set()  # Of the connections accepted so far.
        self._ports_before_reset: set[int] = set()
        self._waiting: set[socket.socket] = set()  # Clients whose request is being carried out.
        self._healed = threading.Event()
        self._bytes_per_second = math.inf
        self._link_free_at = 0.0
        self._listener = _Listener(self, tls, port)
        self.port = self._listener.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()

    def __str__(self) -> str:
        return self.url

    def inject(self, fault: Fault, when: Matcher = anything, after: int = 0,
               times: float = math.inf) -> Rule:
        """Spares the first `after` requests that match. The oldest rule that applies wins."""
        self._rules.append(Rule(fault, when, after, times))
        return self._rules[-1]

    def hang(self, when: Matcher = anything, after: int = 0, times: float = math.inf) -> Rule:
        """Takes requests and neither applies nor answers them."""
        healed = self._healed

        def fault(request: Request, forward: Forward) -> Reply:
            healed.wait()
            raise ConnectionAbortedError
        return self.inject(fault, when, after, times)

    def hold(self, when: Matcher, until: Callable[[], object], after: int = 0) -> Rule:
        """Passes requests on only once the condition is true."""
        healed = self._healed

        def fault(request: Request, forward: Forward) -> Reply:
            while not until():
                if healed.wait(0.02):
                    raise ConnectionAbortedError
            return forward(request)
        return self.inject(fault, when, after)

    def stall_after(self, pieces: int) -> None:
        """Passes so many pieces of data, however often each is sent, and hangs on all others."""
        passed: set[object] = set()

        def is_beyond(request: Request) -> bool:
            if is_data(request) and len(passed) < pieces:
                passed.add(request.piece)
            return is_data(request) and request.piece not in passed
        self.hang(is_beyond)

    def throttle(self, bytes_per_second: float) -> None:
        """All connections share the one slow link."""
        with self._lock:
            self._bytes_per_second, self._link_free_at = bytes_per_second, 0.0

    def reset(self) -> None:
        """Ends every fault and forgets the requests so far. Live clients go on.

        What a dead client has sent is by now applied or dropped: none of it reaches the store or
        the log later. So call this between a kill and the next command, even one that goes direct.
        """
        with self._lock:
            assert self._lock.wait_for(
                lambda: not _has_event(self._listener.socket, select.POLLIN), PATIENCE_S)
            self._ports_before_reset = set(self._ports)
            self._heal()
            assert self._lock.wait_for(
                lambda: not any(map(_has_hung_up, self._waiting)), PATIENCE_S)

    def close(self) -> None:
        self._heal()
        self._listener.shutdown()
        self._listener.server_close()

    def requests(self, when: Matcher = anything) -> list[Request]:
        return [exchange.request for exchange in self._log if when(exchange.request)]

    def served(self, when: Matcher = anything) -> list[Exchange]:
        """Those that were answered in full, with success."""
        return [exchange for exchange in self._log
                if when(exchange.request) and exchange.status in range(200, 300)]

    def bytes(self, when: Matcher = anything) -> int:
        return sum(exchange.body_bytes for exchange in self._log if when(exchange.request))

    def pieces(self, when: Matcher = is_data) -> int:
        """How many requests were served. Repeats, which a busy machine causes, do not count."""
        return len({exchange.request.piece for exchange in self.served(when)})

    def distinct_bytes(self, when: Matcher = is_data) -> int:
        """The size of all that was sent or asked for, without repeats."""
        sizes: dict[object, int] = {}
        for request, size in ((each.request, each.body_bytes) for each in self._log):
            if when(request):
                if found := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
                    size = int(found[2]) + 1 - int(found[1])
                sizes[request.piece] = max(size, sizes.get(request.piece, 0))
        return sum(sizes.values())

    def _heal(self) -> None:
        with self._lock:
            self._rules, self._log = [], []
            self.throttle(math.inf)
            self._healed.set()
            self._healed = threading.Event()

    def _carry_out(self, request: Request, client: socket.socket,
                   port: int) -> tuple[Reply, Exchange]:
        unframed = int(request.headers.get("x-amz-decoded-content-length", len(request.body)))
        exchange = Exchange(replace(request, body=b""), unframed)
        with self._lock:
            # A client's hang-up queues behind its data, so it shows only once that has been read.
            if port in self._ports_before_reset and _has_hung_up(client):
                raise ConnectionResetError
            self._log.append(exchange)
            rule = next((rule for rule in self._rules if rule.takes(request)), None)
            self._waiting.add(client)
        try:
            return rule.fault(request, self._forward) if rule else self._forward(request), exchange
        finally:
            with self._lock:
                self._waiting.remove(client)
                self._lock.notify_all()

    def _forward(self, request: Request) -> Reply:
        # The Host header stays as the client sent it, so that the signature holds.
        with closing(http.client.HTTPConnection(self._upstream)) as server:
            server.request(request.method, request.target, request.body or None,
                           request.without("expect").headers)
            response = server.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()
                       if name.lower() not in ("connection", "transfer-encoding")}
            return Reply(response.status, headers, response.read())

    def _pace(self, size: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._link_free_at = max(self._link_free_at, now) + size / self._bytes_per_second
            pause, healed = self._link_free_at - now, self._healed
        healed.wait(pause)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, gateway: Gateway, tls: ssl.SSLContext | None, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.gateway, self.tls = gateway, tls

    def get_request(self) -> tuple[socket.socket, Any]:
        with self.gateway._lock:
            connection, address = super().get_request()
            self.gateway._ports.add(address[1])
            self.gateway._lock.notify_all()
        return connection, address

    def finish_request(self, request: Any, client_address: Any) -> None:
        # Clients hang up, and refuse certificates, in the normal course of these tests.
        with suppress(OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self.tls.wrap_socket(request, server_side=True) if self.tls else request as peer:
                super().finish_request(peer, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Listener

    def relay(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.receive(int(headers.get("content-length", 0)))
        request = Request(self.command, self.path, headers, body)
        self.answer(*self.server.gateway._carry_out(request, self.connection,
                                                    self.client_address[1]))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def receive(self, size: int) -> bytes:
        chunks = []
        while size > 0:
            chunks.append(self.rfile.read(min(size, _CHUNK_BYTES)))
            if not chunks[-1]:
                raise ConnectionResetError
            size -= len(chunks[-1])
            self.server.gateway._pace(len(chunks[-1]))
        return b"".join(chunks)

    def answer(self, reply: Reply, exchange: Exchange) -> None:
        headers, body = {**reply.headers, "content-length": str(len(reply.body))}, reply.body
        if self.command == "HEAD":
            headers, body = {**headers, **reply.headers}, b""
        self.send_response_only(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)

        status = None if reply.cut else reply.status
        if reply.cut:
            body = body[:len(body) // 2]
        if not body:
            exchange.status = status
        self.end_headers()
        for start in range(0, len(body), _CHUNK_BYTES):
            chunk = body[start:start + _CHUNK_BYTES]
            self.server.gateway._pace(len(chunk))
            exchange.body_bytes += len(chunk)
            if start + len(chunk) == len(body):
                exchange.status = status
            self.wfile.write(chunk)
        if reply.cut:
            raise ConnectionAbortedError
