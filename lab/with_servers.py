"""python3 -m lab.with_servers COMMAND...

Runs a command while Ceph's gateway is up, and MinIO if it is on PATH. RAILYARD_TEST_S3 lists them
as name=url,name=url.
"""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

from lab import testbed


def main(command: list[str]) -> int | str:
    if os.environ.get("CI") == "true" and not (testbed.has_minio() and testbed.can_build_lab()):
        return "CI skips no test, so it needs minio on PATH and the right to make namespaces"
    # Unwind on these too, so that the servers are stopped.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    with ExitStack() as stack:
        servers = [stack.enter_context(testbed.ceph_gateway())]
        if testbed.has_minio():
            servers.append(stack.enter_context(testbed.minio_server()))
        listing = ",".join(f"{server.name}={server.url}" for server in servers)
        print(f"RAILYARD_TEST_S3={listing}", file=sys.stderr)
        status = subprocess.call(command, env={
            **os.environ, "RAILYARD_TEST_S3": listing, "AWS_EC2_METADATA_DISABLED": "true"})
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
