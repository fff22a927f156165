"""Headrace: a data loader in which slow samples do not hold up batches."""

from importlib.metadata import version as _version

from headrace._loader import DataLoader

__all__ = ["DataLoader"]
__version__ = _version("headrace")
