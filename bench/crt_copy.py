"""crt_copy.py save|restore FILE BUCKET/KEY CONNECTIONS PART_MIB: moves a file with the AWS CRT.

Prints the seconds and the CPU seconds that it took, which leave out the start of Python.
"""

import os
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from awscrt import auth, http, io, s3

# The CRT opens as many connections as reach its throughput target at this speed each.
GBPS_PER_CONNECTION = 0.4


def new_client(has_tls: bool, connections: int, part_bytes: int) -> s3.S3Client:
    region = os.environ["AWS_REGION"]
    credentials = auth.AwsCredentialsProvider.new_static(
        os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
    tls = None
    if has_tls:
        options = io.TlsContextOptions()
        options.override_default_trust_store_from_path(ca_filepath=os.environ["AWS_CA_BUNDLE"])
        tls = io.ClientTlsContext(options).new_connection_options()
    return s3.S3Client(
        region=region,
        signing_config=s3.create_default_s3_signing_config(
            region=region, credential_provider=credentials),
        tls_mode=s3.S3RequestTlsMode.ENABLED if has_tls else s3.S3RequestTlsMode.DISABLED,
        tls_connection_options=tls, part_size=part_bytes,
        throughput_target_gbps=connections * GBPS_PER_CONNECTION,
        max_active_connections_override=connections)


def copy(direction: str, file: Path, remote: str, connections: int, part_mib: int) -> None:
    endpoint = urlsplit(os.environ["S3_ENDPOINT_URIS"])
    client = new_client(endpoint.scheme == "https", connections, part_mib << 20)
    headers = http.HttpHeaders([("Host", endpoint.netloc)])
    if direction == "save":
        headers.add("Content-Length", str(file.stat().st_size))
        request = client.make_request(
            type=s3.S3RequestType.PUT_OBJECT, send_filepath=str(file),
            request=http.HttpRequest("PUT", f"/{remote}", headers))
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        request = client.make_request(
            type=s3.S3RequestType.GET_OBJECT, recv_filepath=str(file),
            request=http.HttpRequest("GET", f"/{remote}", headers))
    request.finished_future.result()


if __name__ == "__main__":
    started, cpu_before = time.monotonic(), time.process_time()
    copy(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
    print(time.monotonic() - started, time.process_time() - cpu_before)
