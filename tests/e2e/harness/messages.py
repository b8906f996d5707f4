"""S3 requests and replies as a gateway sees them, and ways to tell requests apart."""

import hashlib
import hmac
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, quote, unquote

from lab.testbed import ACCESS_KEY, REGION, SECRET_KEY


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]  # By lowercase name.
    body: bytes = field(repr=False)

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def piece(self) -> tuple[str, ...]:
        """The same for its repeats, though they ask for only the end of a range."""
        return (self.method, self.target, self.headers.get("range", "").partition("-")[2])

    @property
    def credential(self) -> list[str]:
        """The access key, day and region that it was signed with; empty if it was not."""
        _, found, rest = self.headers.get("authorization", "").partition("Credential=")
        return rest.split("/")[:3] if found else []

    def without(self, *names: str) -> "Request":
        return replace(self, headers={k: v for k, v in self.headers.items() if k not in names})

    def signed(self) -> "Request":
        """Signed anew with the server's real credentials, as it must be after a change."""
        headers = {"x-amz-content-sha256": "UNSIGNED-PAYLOAD",
                   **self.without("authorization", "expect").headers}
        names = sorted(headers)
        query = "&".join(f"{quote(key, safe='')}={quote(value, safe='')}"
                         for key, value in sorted(self.query.items()))
        canonical = "\n".join([
            self.method, self.target.partition("?")[0], query,
            *(f"{name}:{headers[name]}" for name in names), "", ";".join(names),
            headers["x-amz-content-sha256"]])
        scope = f"{headers['x-amz-date'][:8]}/{REGION}/s3/aws4_request"
        statement = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope,
                               hashlib.sha256(canonical.encode()).hexdigest()])
        key = f"AWS4{SECRET_KEY}".encode()
        for piece in [*scope.split("/"), statement]:
            key = hmac.digest(key, piece.encode(), "sha256")
        headers["authorization"] = (f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, "
                                    f"SignedHeaders={';'.join(names)}, Signature={key.hex()}")
        return replace(self, headers=headers)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = field(default=b"", repr=False)
    cut: bool = False  # Close the connection halfway through the body.


def error_reply(status: int, code: str, headers: dict[str, str] | None = None) -> Reply:
    document = (f'<?xml version="1.0" encoding="UTF-8"?>\n'
                f"<Error><Code>{code}</Code><Message>On purpose</Message></Error>")
    return Reply(status, {"content-type": "application/xml", **(headers or {})}, document.encode())


def anything(request: Request) -> bool:
    return True


def is_upload(request: Request) -> bool:
    """Of a file's bytes, as opposed to Railyard's own records."""
    return request.method == "PUT" and "/.railyard" not in request.path


def is_download(request: Request) -> bool:
    return request.method == "GET" and not request.query and "/.railyard" not in request.path


def is_data(request: Request) -> bool:
    return is_upload(request) or is_download(request)


def is_probe(request: Request) -> bool:
    """Of a path's health. A late reply is cause enough for one."""
    return (request.method, request.path) == ("HEAD", "/")


def is_listing(request: Request) -> bool:
    return "list-type" in request.query


def is_initiate(request: Request) -> bool:
    return request.method == "POST" and "uploads" in request.query


def is_complete(request: Request) -> bool:
    return request.method == "POST" and "uploadId" in request.query


def is_log_write(request: Request) -> bool:
    return request.method == "PUT" and "/.railyard/log/" in request.path
