"""What a gateway can do to a request. See Gateway.inject."""

import time
from collections.abc import Callable
from dataclasses import replace
from email.utils import formatdate

from harness.gateway import Fault, Forward
from harness.messages import Reply, Request, error_reply
from harness.trees import flip_bit
from lab.testbed import REGION


def drop(request: Request, forward: Forward) -> Reply:
    raise ConnectionAbortedError


def lose_reply(request: Request, forward: Forward) -> Reply:
    forward(request)
    raise ConnectionAbortedError


def cut_reply(request: Request, forward: Forward) -> Reply:
    return replace(forward(request), cut=True)


def corrupt_request(request: Request, forward: Forward) -> Reply:
    return forward(replace(request, body=flip_bit(request.body)))


def corrupt_reply(request: Request, forward: Forward) -> Reply:
    reply = forward(request)
    return replace(reply, body=flip_bit(reply.body))


def slow_down(request: Request, forward: Forward) -> Reply:
    return error_reply(503, "SlowDown")


def internal_error(request: Request, forward: Forward) -> Reply:
    return error_reply(500, "InternalError")


def late_error(request: Request, forward: Forward) -> Reply:
    """Complete answers 200 early, pads with spaces while it works, and then fails."""
    reply = error_reply(200, "InternalError")
    return replace(reply, body=reply.body.replace(b"\n", b"\n" + b" " * 100))


def ignore_conditions(request: Request, forward: Forward) -> Reply:
    return forward(request.without("if-none-match").signed())


def insist_on_region(request: Request, forward: Forward) -> Reply:
    if request.credential[2:] == [REGION]:
        return forward(request)
    return error_reply(400, "AuthorizationHeaderMalformed", {"x-amz-bucket-region": REGION})


def refuse(status: int, code: str) -> Fault:
    return lambda request, forward: error_reply(status, code)


def delay(seconds: float) -> Fault:
    def fault(request: Request, forward: Forward) -> Reply:
        time.sleep(seconds)
        return forward(request)
    return fault


def meanwhile(action: Callable[[], object]) -> Fault:
    """Does something while the client waits for its reply."""
    def fault(request: Request, forward: Forward) -> Reply:
        action()
        return forward(request)
    return fault


def redirect(url: str) -> Fault:
    return lambda request, forward: Reply(307, {"location": url + request.target})


def skew_clock(seconds: float) -> Fault:
    def fault(request: Request, forward: Forward) -> Reply:
        reply = forward(request)
        date = formatdate(time.time() + seconds, usegmt=True)
        return replace(reply, headers={**reply.headers, "date": date})
    return fault


def serve_other_objects(prefix: str) -> Fault:
    """Acts as a gateway of another store, which has a bucket of the same name."""
    ours, theirs = prefix, prefix[::-1]

    def fault(request: Request, forward: Forward) -> Reply:
        reply = forward(replace(request, target=request.target.replace(ours, theirs)).signed())
        return replace(reply, body=reply.body.replace(theirs.encode(), ours.encode()))
    return fault


def demand_token(is_valid: Callable[[str], bool]) -> Fault:
    """Acts as a store with temporary credentials."""
    def fault(request: Request, forward: Forward) -> Reply:
        if not is_valid(request.headers.get("x-amz-security-token", "")):
            return error_reply(400, "ExpiredToken")
        return forward(request.without("x-amz-security-token").signed())
    return fault


def make_public(request: Request, forward: Forward) -> Reply:
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return forward(replace(request, headers={**request.headers, "x-amz-date": now}).signed())
