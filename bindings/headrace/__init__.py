"""Headrace: a data loader in which slow samples do not hold up batches."""

import os as _os
from importlib.metadata import version as _version

from headrace import _patch, datasets, ops, ray
from headrace._accelerate import attach
from headrace._daemon.connection import connect
from headrace._loader import DataLoader
from headrace._patch import patch
from headrace._verify import verify

__all__ = ["DataLoader", "attach", "connect", "datasets", "ops", "patch", "ray", "verify"]
__version__ = _version("headrace")

if _os.environ.get(_patch.RUN_VARIABLE):
    patch()
