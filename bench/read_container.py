"""read_container.py CONTAINER FOLDER NAME...: copies files out with the prefetching reader.

Prints the seconds that it took, which leave out the start of Python.
"""

import sys
import time
from pathlib import Path

import railyard


def copy(container: str, folder: Path, names: list[str]) -> None:
    with railyard.Reader(container, names, container=True) as reader:
        for sample in reader:
            path = folder / sample.name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(sample.data)


if __name__ == "__main__":
    started = time.monotonic()
    copy(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
    print(time.monotonic() - started)
