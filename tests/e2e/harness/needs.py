"""Skipping, which in CI would hide that a test never ran."""

import os

import pytest

from lab.testbed import can_build_lab


def need(present: bool, what: str) -> None:
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI lacks {what}")
    pytest.skip(f"needs {what}")


def need_namespaces() -> None:
    """That is a right, not a dependency: no set-up step can install it."""
    if not can_build_lab():
        pytest.skip("needs root, with the right to make namespaces")
