"""Workers on other machines, for `DataLoader(..., remote=Workers(n))`. They need Ray."""

from headrace._plan.remote import Workers

__all__ = ["Workers"]
