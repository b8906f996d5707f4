"""`python -m railyard.s3dlio` puts this folder on PYTHONPATH. Nothing else does."""

import sys

import railyard.s3dlio

railyard.s3dlio.announce()
railyard.s3dlio.name_an_endpoint()
sys.modules[__name__] = railyard.s3dlio
