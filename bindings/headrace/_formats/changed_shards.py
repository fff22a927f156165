"""Whether an index still fits the local archives that it was made of."""

import contextlib
import itertools
import os
from dataclasses import replace

from headrace._core import stamp_of
from headrace._formats import catalog
from headrace._formats.place import Place
from headrace._formats.shards import Index, Summary
from headrace._remote.requests import CHANGED


def _fitting_stamp(summary: Summary, path: str) -> int | None:
    """The archive's stamp, if the index fits it. A copy of it has another stamp, as on another
    machine, and so has one whose permissions were changed: then it is read afresh, and compared."""
    options, known = summary
    digest, stamp, fits = known[path]
    if (now := stamp_of(os.fsencode(path))) != stamp:
        index = Index(*options)
        try:
            now = index.scan(path)[0]
        except ValueError:
            fits = False
        else:
            fits = index.digests[path] == digest
        known[path] = digest, now, fits
    return now if fits else None


def checked(summary: Summary, place: Place) -> Place:
    path = os.fsdecode(place.path or b"")
    if (stamp := _fitting_stamp(summary, path)) is None:
        raise ValueError(f"{path} {CHANGED}")
    return place._replace(stamp=stamp)


def restamped(summary: Summary, files: catalog.Catalog) -> catalog.Catalog:
    """With the present stamp of each archive that it fits. It is the same object if it has them."""
    entries = files.entries
    edges = [0, *(entries["path"][1:] != entries["path"][:-1]).nonzero()[0] + 1, len(files)]
    for start, end in itertools.pairwise(edges):
        place, stamp = files.get(start)[0], None
        with contextlib.suppress(OSError):  # its samples will say so
            stamp = place.stamp and _fitting_stamp(summary, os.fsdecode(place.path or b""))
        if stamp not in (None, place.stamp):
            entries = entries.copy() if entries is files.entries else entries
            entries["stamp"][start:end] = stamp
    return files if entries is files.entries else replace(files, entries=entries)
