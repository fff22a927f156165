"""A daemon serves its `make`, and its Trainer is given that daemon's URL."""

import json
import multiprocessing
import sys

import torch
from transformers import Trainer, TrainingArguments

import datasets
import headrace


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, key, noise):
        self.seen += key.tolist()
        return {"loss": self.weight * noise.mean()}


def augment(rows):
    return {"key": rows["key"], "noise": torch.rand(len(rows["key"]))}


def make_trainer():
    dataset = datasets.Dataset.from_dict({"key": range(60)}).with_transform(augment)
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": []}
    sizes = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "save_steps": 5}
    arguments = TrainingArguments("output", dataloader_num_workers=1, **quiet, **sizes)
    return Trainer(Model(), arguments, train_dataset=dataset)


def make():
    return make_trainer().get_train_dataloader()


def train(checkpoint=None):
    headrace.attach(trainer := make_trainer(), connect=sys.argv[1])
    trainer.train(checkpoint)
    return trainer.model.seen


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    print(json.dumps({"whole": train(), "resumed": train("output/checkpoint-5")}))
