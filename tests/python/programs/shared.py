"""What the training programs share. Each writes what its rank saw to FOLDER/NAME-RANK.json."""

import json
import os
import sys
import time
from pathlib import Path

import torch

FOLDER = Path(sys.argv[1])
COUNT = 61


class Uneven:
    """A few samples are slow enough to be passed."""

    def __len__(self):
        return COUNT

    def __getitem__(self, key):
        time.sleep(0.25 if key % 20 == 7 else 0.001)
        return {"key": key, "noise": torch.rand(())}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.seen = []

    def forward(self, key, noise):
        if self.training:
            self.seen.append(pairs({"key": key, "noise": noise}))
        return {"loss": self.weight * noise.mean(), "logits": key.float()}


def pairs(batch):
    return list(zip(batch["key"].tolist(), batch["noise"].tolist(), strict=True))


def write(name, **results):
    rank = os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0"))
    (FOLDER / f"{name}-{rank}.json").write_text(json.dumps(results))
