"""What other tools and administrators do to a store, through requests that the tests sign."""

import http.client
import json
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from harness.messages import Reply, Request
from harness.places import Prefix
from lab.testbed import ACCESS_KEY, BUCKET, REGION, SECRET_KEY, Server


def call(server: Server, method: str, target: str, headers: Mapping[str, str] | None = None,
         body: bytes = b"") -> Reply:
    host = server.url.removeprefix("http://")
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    request = Request(method, target, {**(headers or {}), "host": host, "x-amz-date": now}, body)
    with closing(http.client.HTTPConnection(host)) as link:
        link.request(method, target, body, request.signed().headers)
        response = link.getresponse()
        reply = Reply(response.status, {k.lower(): v for k, v in response.getheaders()},
                      response.read())
    assert reply.status < 300, reply.body
    return reply


def target_of(place: Prefix, path: str) -> str:
    return f"/{BUCKET}/{place.prefix}/{path}"


def upload_in_parts(place: Prefix, path: str, parts: Iterable[tuple[bytes, dict[str, str]]],
                    headers: Mapping[str, str]) -> None:
    """Each part comes with its checksum header, if any."""
    target = target_of(place, path)
    begun = ElementTree.fromstring(call(place.server, "POST", f"{target}?uploads=", headers).body)
    upload = "uploadId=" + quote(begun.findtext("{*}UploadId", ""), safe="")
    document = ""
    for number, (content, checksums) in enumerate(parts, 1):
        reply = call(place.server, "PUT", f"{target}?partNumber={number}&{upload}", checksums,
                     content)
        fields = {"PartNumber": number, "ETag": reply.headers["etag"],
                  **{"Checksum" + name.split("-")[-1].upper(): value
                     for name, value in checksums.items()}}
        document += "<Part>" + "".join(f"<{k}>{v}</{k}>" for k, v in fields.items()) + "</Part>"
    call(place.server, "POST", f"{target}?{upload}",
         body=f"<CompleteMultipartUpload>{document}</CompleteMultipartUpload>".encode())


def credentials_for(server: Server, policy: object) -> dict[str, str]:
    """Temporary ones from MinIO, which allow only what the policy does."""
    form = urlencode({"Action": "AssumeRole", "Version": "2011-06-15",
                      "Policy": json.dumps(policy)})
    reply = ElementTree.fromstring(subprocess.check_output([
        "curl", "--silent", "--fail", "--noproxy", "*", "--aws-sigv4", f"aws:amz:{REGION}:sts",
        "--user", f"{ACCESS_KEY}:{SECRET_KEY}", "--data", form, f"{server.url}/"]))
    return {variable: reply.findtext(".//{*}" + tag, "") for variable, tag in [
        ("AWS_ACCESS_KEY_ID", "AccessKeyId"), ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey"),
        ("AWS_SESSION_TOKEN", "SessionToken")]}
