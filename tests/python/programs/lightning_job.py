"""Two ranks of Lightning, fed by a daemon that serves the keys 0 to 59 in batches of 4."""

import os
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment

import headrace

url, folder = sys.argv[1:]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen = torch.zeros(2, 60)

    def training_step(self, batch):
        self.seen[self.current_epoch, batch] += 1
        return self.weight * 0

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(job, epochs, checkpoint=None, **options):
    model = Model()
    options.update(logger=False, enable_progress_bar=False, accelerator="cpu", strategy="ddp")
    lightning.Trainer(max_epochs=epochs, devices=2, **options).fit(model, job, ckpt_path=checkpoint)
    torch.distributed.all_reduce(model.seen)
    return model.seen.tolist()


def train(rank):
    os.environ.update(LOCAL_RANK=str(rank), WORLD_SIZE="2", NODE_RANK="0")
    saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=8, save_top_k=-1)
    # The first job is made before there is a process group.
    assert fit(headrace.connect(url), 1, callbacks=[saver]) == [[1] * 60, [0] * 60]
    resumed = fit(headrace.connect(url), 2, f"{folder}/step=8.ckpt", enable_checkpointing=False)
    assert resumed == [[0] * 60, [1] * 60]


os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(LightningEnvironment().main_port))
torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
