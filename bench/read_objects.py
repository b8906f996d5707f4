"""read_objects.py STORE FILES railyard|boto3: times one reading of retinanet's files."""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

THREADS = 16


def with_railyard(store: str) -> Callable[[list[str]], int]:
    import railyard
    return lambda names: sum(len(sample.data) for sample in railyard.Reader(store, names))


def with_boto3(store: str) -> Callable[[list[str]], int]:
    import boto3
    from botocore.config import Config
    client = boto3.client("s3", endpoint_url=os.environ["S3_ENDPOINT_URIS"],
                          config=Config(max_pool_connections=THREADS))
    bucket, _, prefix = store.removeprefix("s3://").partition("/")

    def size_read(name: str) -> int:
        return len(client.get_object(Bucket=bucket, Key=f"{prefix}/{name}")["Body"].read())
    return lambda names: sum(ThreadPoolExecutor(THREADS).map(size_read, names))


def main(store: str, files: int, client: str) -> None:
    names = [f"train/{i % 10:02}/img_{i:0{len(str(files))}}_of_{files}.jpeg" for i in range(files)]
    random.Random(0).shuffle(names)
    read = {"railyard": with_railyard, "boto3": with_boto3}[client](store)
    started = time.monotonic()
    print(json.dumps({"bytes": read(names), "seconds": time.monotonic() - started}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
