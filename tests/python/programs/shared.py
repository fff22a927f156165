"""What the training programs share. Each writes what its rank saw to FOLDER/NAME-RANK.json."""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

import torch

multiprocessing.set_start_method("fork", force=True)  # the programs have no main guard

FOLDER = Path(sys.argv[1])
COUNT = 61
RANK = os.environ.get("RANK", "0")
STEPS = FOLDER / f"steps-{RANK}"
STEPS.touch()


def count_step():
    with STEPS.open("a") as file:
        file.write(".")


def hold_the_first_sample():
    """A rank's very first sample waits for four steps, so training must reorder to get anywhere."""
    try:
        (FOLDER / f"held-{RANK}").touch(exist_ok=False)
    except FileExistsError:
        return
    while STEPS.stat().st_size < 4:
        time.sleep(0.005)


class Uneven:
    def __len__(self):
        return COUNT

    def __getitem__(self, key):
        hold_the_first_sample()
        return {"key": key, "noise": torch.rand(())}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.seen = []

    def forward(self, key, noise):
        if self.training:
            count_step()
            self.seen.append(pairs({"key": key, "noise": noise}))
        return {"loss": self.weight * noise.mean(), "logits": key.float()}


def pairs(batch):
    return list(zip(batch["key"].tolist(), batch["noise"].tolist(), strict=True))


def write(name, **results):
    (FOLDER / f"{name}-{RANK}.json").write_text(json.dumps(results))
