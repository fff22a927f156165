"""The readers of lists, COCO's JSON and tar shards. Each may refuse only with a ValueError."""

import os
import sys
import warnings

import atheris

with atheris.instrument_imports(include=["headrace._formats"]):
    from headrace._formats import coco, labels, listing, lists, shards
    from headrace._remote.requests import Access

listing.check_root = lambda *_: None  # no listed file is there
FILE = os.memfd_create("listing")
PATH = f"/proc/self/fd/{FILE}"


def read_list():
    found = lists.read(listing.Listing(PATH, "/nowhere", Access(), (".jpg", ".png")))
    files, _ = labels.attach(*found, "auto", None)
    assert files.get(len(files) - 1)[0].path


def read_coco():
    found = coco.Annotations(PATH, Access(), True, True).read()
    assert all(scene.pack(number) for number, scene in found.scenes.items())


def read_shard():
    index = shards.Index((".jpg",), "auto", "auto")
    index.add([PATH], Access())
    assert len(labels.attach(*index.result(), "auto", None)[0])


def read(data):
    os.ftruncate(FILE, os.pwrite(FILE, data, 0))
    for reader in (read_list, read_coco, read_shard):
        try:
            reader()
        except ValueError as error:
            assert PATH in str(error)  # noqa: PT017


warnings.simplefilter("ignore")
atheris.Setup(sys.argv, read)
atheris.Fuzz()
