"""It knows nothing of Headrace, and a daemon serves its `make`."""

import argparse
import json
import multiprocessing
import os

import torch
from torch.utils import data

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=0.1)
parser.add_argument("--odd-rank", action="store_true")
args = parser.parse_args()


class Rows(data.Dataset):
    def __init__(self, first, args):
        self.first, self.args = first, args

    def __len__(self):
        return 60

    def __getitem__(self, key):
        return self.first + key, os.getpid()


def make():
    train = Rows(0, args)
    if not torch.distributed.is_initialized():
        return {"train": data.DataLoader(train, 4, shuffle=True, num_workers=1)}
    if args.odd_rank and torch.distributed.get_rank():
        train.is_odd = True
    return {"train": data.DataLoader(train, 4, sampler=data.DistributedSampler(train))}


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    keys, makers = (torch.cat(part).tolist() for part in zip(*make()["train"], strict=True))
    val = torch.cat([batch[0] for batch in data.DataLoader(Rows(100, args), 4)]).tolist()
    os.write(1, json.dumps({"train": keys, "val": val, "makers": makers}).encode() + b"\n")
    if "RANK" in os.environ:
        torch.distributed.barrier()
