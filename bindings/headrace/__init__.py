"""Headrace: a data loader in which slow samples do not hold up batches."""

from importlib.metadata import version as _version

from headrace import _pickles, datasets, ops, ray
from headrace._base.transport import install_hooks as _install_hooks
from headrace._daemon.connection import connect
from headrace._integrations.accelerate import attach
from headrace._integrations.patch import patch
from headrace._integrations.patch import patch_if_run as _patch_if_run
from headrace._integrations.verify import verify
from headrace._loader import DataLoader
from headrace._remote.reading import read

__all__ = ["DataLoader", "attach", "connect", "datasets", "ops", "patch", "ray", "read", "verify"]
__version__ = _version("headrace")

_install_hooks()
_pickles.install()
_patch_if_run()
