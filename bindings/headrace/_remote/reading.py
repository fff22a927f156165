"""headrace.read, and what else the datasets ask of remote storage."""

import json
import os
from collections.abc import Mapping
from typing import Any

from headrace._core import PartKind
from headrace._remote import client, urls
from headrace._remote.requests import Access, Part, Request, Storage, parts_in

# In a worker: what was fetched ahead for the samples in hand, by the requests' names.
_in_hand: dict[bytes, Part] = {}


def hand_over(fetched: bytes) -> None:
    _in_hand.update(parts_in(fetched))


def forget() -> None:
    _in_hand.clear()


def fetch(request: Request) -> bytes:
    part = _in_hand.get(request.name()) if _in_hand else None
    if part and part.kind == PartKind.ERROR:  # a caller that tries again must reach the store
        _in_hand.pop(request.name(), None)
    content = part.open() if part else None
    return client.fetch(request) if content is None else content


def read(url: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> bytes:
    """The bytes of an object at s3://, gs://, az:// or http(s)://, or of a local file.

    Call it in a dataset's `__getitem__`. If the dataset's `locate(key)` gives that URL, or a list
    with it, Headrace's loader has fetched it already. Otherwise it is fetched now.

    Args:
        storage_options: As for `headrace.datasets.Folder`. The loader takes them from the dataset's
            attribute of that name, so pass the same.
    """
    if isinstance(url, str) and urls.is_url(url):
        return fetch(Request(url, Storage.of(storage_options)))
    with open(os.path.expanduser(url), "rb") as file:
        return file.read()


def describe(url: str, access: Access) -> tuple[str, int]:
    """The object's version and size."""
    version, size = json.loads(client.fetch(access.request(url, action="head")))
    return version, size


def names_below(folder: str, access: Access) -> list[str]:
    """At any depth, from the folder on."""
    request = access.request(urls.as_folder(folder), action="list")
    return sorted(json.loads(client.fetch(request)))
