"""The `railyard` that pip puts on PATH. It lies outside the package, which is slow to import."""

import os
import sys


def main() -> None:
    os.execv(os.path.join(os.path.dirname(__file__), "railyard/bin/railyard"), sys.argv)
