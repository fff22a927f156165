"""Headrace: a data loader in which slow samples do not hold up batches."""

import os as _os
from importlib.metadata import version as _version

from headrace import _pickles, datasets, ops, ray
from headrace._base.transport import install_hooks as _install_hooks
from headrace._daemon.connection import connect
from headrace._integrations.accelerate import attach
from headrace._integrations.patch import RUN_VARIABLE as _RUN_VARIABLE
from headrace._integrations.patch import patch
from headrace._integrations.verify import verify
from headrace._loader import DataLoader

__all__ = ["DataLoader", "attach", "connect", "datasets", "ops", "patch", "ray", "verify"]
__version__ = _version("headrace")

_install_hooks()
_pickles.install()
if _os.environ.get(_RUN_VARIABLE):
    patch()
