"""fsspec's own tests, below the place that SUITE_ROOT names. test_fsspec.py runs them."""

import os
from uuid import uuid4

import pytest
from fsspec.tests import abstract

from railyard.fsspec import RailyardFileSystem

ROOT = os.environ["SUITE_ROOT"]


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture(scope="class")
    def fs(self):
        return RailyardFileSystem()

    @pytest.fixture
    def fs_path(self):
        return f"{ROOT}/{uuid4().hex}"

    @pytest.fixture
    def supports_empty_directories(self):
        return not ROOT.startswith("s3://")


globals().update({f"Test{name}": type(name, (suite, Fixtures), {})
                  for name, suite in vars(abstract).items() if name.endswith("Tests")})
