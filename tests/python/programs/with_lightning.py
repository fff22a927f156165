import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from shared import FOLDER, Model, Uneven, write

import headrace

RANKS = int(os.environ.get("WORLD_SIZE", "1"))
OPTIONS = {"num_workers": 2, "max_delay": 5, "memory_budget": 1 << 20, "native": False}


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()
        self.validated = []

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.validated += batch["key"].tolist()

    def predict_step(self, batch):
        return batch["key"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def make_trainer(*callbacks):
    return lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp" if RANKS > 1 else "auto",
        max_epochs=2,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def describe(loader):
    plan, stats = loader.plan(), loader.stats()
    options = {name: getattr(loader, name) for name in OPTIONS}
    return [options == OPTIONS, plan.order, stats.batches, stats.moved_samples]


def fit(seed, checkpoint=None, *callbacks):
    lightning.seed_everything(0, workers=True)
    torch.manual_seed(seed)
    module, trainer = Module(), make_trainer(*callbacks)
    loader = headrace.DataLoader(Uneven(), 4, True, persistent_workers=True, **OPTIONS)
    trainer.fit(module, loader, ckpt_path=checkpoint and FOLDER / f"{checkpoint}.ckpt")
    return module.model.seen, describe(trainer.train_dataloader)


class Stream(torch.utils.data.IterableDataset):
    """It has no length, so Lightning reads a batch ahead."""

    def __iter__(self):
        return ({"key": key, "noise": 0.0} for key in range(20))


def resume_stream():
    saver = ModelCheckpoint(FOLDER, "stream-{step}", every_n_train_steps=2, save_top_k=-1)
    make_trainer(saver).fit(Module(), headrace.DataLoader(Stream(), 4, num_workers=1))
    module, loader = Module(), headrace.DataLoader(Stream(), 4, num_workers=1)
    make_trainer().fit(module, loader, ckpt_path=FOLDER / "stream-step=2.ckpt")
    return [key for batch in module.model.seen[:-5] for key, _ in batch]


each_step = ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=1, save_top_k=-1)
each_epoch = ModelCheckpoint(FOLDER, "{epoch}", save_top_k=-1)
whole, training = fit(0, None, each_step, each_epoch)
steps = len(whole) // 2
resumed = {done: fit(1, f"step={done}")[0] for done in (3, steps, steps + 2)}
after_epoch = fit(1, "epoch=0")[0]
module, trainer = Module(), make_trainer()
trainer.validate(module, headrace.DataLoader(Uneven(), 4, **OPTIONS), verbose=False)
validation = describe(trainer.val_dataloaders)
predicted = trainer.predict(module, headrace.DataLoader(Uneven(), 4, **OPTIONS))
write(
    "lightning",
    whole=whole,
    resumed=resumed,
    stream=resume_stream(),
    after_epoch=after_epoch,
    loader=training,
    validation=[validation, module.validated],
    prediction=[describe(trainer.predict_dataloaders), torch.cat(predicted).tolist()],
)
