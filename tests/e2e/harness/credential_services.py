"""Stand-ins on loopback for STS, a container's agent and EC2's instance metadata service.

Each issues the lab's keys with a session token that names the issuer and counts, such as "sts-2".
"""

import json
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from lab.testbed import ACCESS_KEY, SECRET_KEY

CONTAINER_PATH = "/v2/credentials/private-id?for=task"
INSTANCE_TOKEN_PATH = "/latest/api/token"
INSTANCE_ROLES_PATH = "/latest/meta-data/iam/security-credentials/"
INSTANCE_ROLE = "trainer"

Answer = tuple[int, str]


@dataclass(frozen=True)
class Asked:
    method: str
    path: str
    headers: dict[str, str]
    form: dict[str, str]


def sts_error(status: int, code: str, message: str = "") -> Answer:
    return status, (f"<ErrorResponse><Error><Type>Sender</Type><Code>{code}</Code>"
                    f"<Message>{message}</Message></Error></ErrorResponse>")


class CredentialServices:
    """All three on one port. `fault` may answer a request in their place."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.asked: list[Asked] = []
        self.issued: list[str] = []
        self.fault: Callable[[Asked], Answer | None] = lambda asked: None
        services = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                asked = Asked(self.command, self.path,
                              {name.lower(): value for name, value in self.headers.items()},
                              dict(parse_qsl(body)))
                services.asked.append(asked)
                status, text = services.fault(asked) or services._answer(asked)
                self.send_response(status)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

            do_GET = do_PUT = do_POST = serve

            def log_message(self, *words: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _issue(self, issuer: str, token_name: str) -> dict[str, str]:
        self.issued.append(f"{issuer}-{len(self.issued) + 1}")
        return {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY,
                token_name: self.issued[-1], "Expiration": "2099-01-01T00:00:00Z"}

    def _answer(self, asked: Asked) -> Answer:
        if asked.method == "POST":
            action = asked.form["Action"]
            fields = "".join(f"<{name}>\n  {value}\n</{name}>"
                             for name, value in self._issue("sts", "SessionToken").items())
            return 200, (f'<{action}Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/">'
                         f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
                         f"</{action}Response>")
        if asked.path == CONTAINER_PATH:
            return 200, json.dumps(self._issue("container", "Token"))
        if (asked.method, asked.path) == ("PUT", INSTANCE_TOKEN_PATH):
            has_ttl = "x-aws-ec2-metadata-token-ttl-seconds" in asked.headers
            return (200, "metadata-session") if has_ttl else (400, "")
        if asked.headers.get("x-aws-ec2-metadata-token") != "metadata-session":
            return 401, ""
        if asked.path == INSTANCE_ROLES_PATH:
            return 200, INSTANCE_ROLE
        if asked.path == INSTANCE_ROLES_PATH + INSTANCE_ROLE:
            return 200, json.dumps({"Code": "Success", **self._issue("instance", "Token")})
        return 404, ""
