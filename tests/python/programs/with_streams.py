"""Streams of four libraries, through torch's DataLoader or Headrace's: FOLDER (write | KIND...)."""

import gc
import itertools
import json
import os
import sys
from pathlib import Path

import litdata
import streaming
import torch
import webdataset
from datasets.distributed import split_dataset_by_node
from litdata.streaming import Cache
from torch.utils import data

import datasets

COUNT, SIZE = 96, 4
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
folder = Path(sys.argv[1])


def write():
    with webdataset.ShardWriter(f"{folder}/%d.tar", maxcount=COUNT // 8, verbose=0) as shards:
        for key in range(COUNT):
            shards.write({"__key__": str(key), "cls": key})
    cache = Cache(f"{folder}/lit", chunk_size=COUNT // 8)
    for key in range(COUNT):
        cache[key] = {"cls": key}
    cache.done()
    cache.merge()
    with streaming.MDSWriter(out=f"{folder}/mds", columns={"cls": "int"}) as rows:
        for key in range(COUNT):
            rows.write({"cls": key})


def web():
    shards = [f"{folder}/{number}.tar" for number in range(8)]
    stream = webdataset.WebDataset(
        shards, shardshuffle=False, nodesplitter=webdataset.split_by_node
    )
    return stream.shuffle(5, seed=1).decode()


def hub(shuffled):
    stream = datasets.Dataset.from_dict({"cls": range(COUNT)}).to_iterable_dataset(8)
    stream = split_dataset_by_node(stream, RANK, RANKS)
    return stream.shuffle(1, buffer_size=6) if shuffled else stream


def lit():
    return litdata.StreamingDataset(f"{folder}/lit", shuffle=True)


def mosaic():
    return streaming.StreamingDataset(local=f"{folder}/mds", batch_size=SIZE, shuffle=True)


STREAMS = {
    "webdataset": web,
    "datasets": lambda: hub(False),
    "datasets, shuffled": lambda: hub(True),
    "litdata": lit,
    "mosaic": mosaic,
}
OWN_LOADERS = {
    "WebLoader": lambda: webdataset.WebLoader(web(), batch_size=SIZE, num_workers=2),
    "litdata's": lambda: litdata.StreamingDataLoader(lit(), batch_size=SIZE, num_workers=2),
    "mosaic's": lambda: streaming.StreamingDataLoader(mosaic(), batch_size=SIZE, num_workers=2),
}


def keys(batches):
    return [batch["cls"].tolist() for batch in batches]


def read(kind, make):
    loader = kind(make(), SIZE, num_workers=2)
    found = {"whole": keys(loader)}
    if hasattr(loader, "stats"):
        first, second = (kind(make(), SIZE, num_workers=2) for _ in range(2))
        batches = iter(first)
        start = keys(itertools.islice(batches, 5))
        second.load_state_dict(first.state_dict())
        keys(batches)
        found |= {"resumed": start + keys(second), "measured": loader.stats().samples}
    return found


def main(kinds):
    if RANKS > 1:
        torch.distributed.init_process_group("gloo")
    results = {}
    for name in kinds:
        kind = __import__("headrace").DataLoader if name == "swapped" else data.DataLoader
        results[name] = {library: read(kind, make) for library, make in STREAMS.items()}
        if name != "swapped":
            results[name] |= {one: {"whole": keys(make())} for one, make in OWN_LOADERS.items()}
        gc.collect()
    (folder / f"{RANK}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    write() if sys.argv[2] == "write" else main(sys.argv[2:])
