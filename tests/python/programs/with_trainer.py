"""Without a second argument it knows nothing of Headrace."""

import sys

import torch
from shared import COUNT, FOLDER, Model, hold_the_first_sample, write
from transformers import Trainer, TrainerCallback, TrainingArguments

import datasets


def augment(rows):
    hold_the_first_sample()
    return {"key": rows["key"], "noise": torch.rand(len(rows["key"]))}


class Watch(TrainerCallback):
    def on_epoch_end(self, args, state, control, train_dataloader, **_):
        self.loader = train_dataloader


def train(checkpoint=None):
    dataset = datasets.Dataset.from_dict({"key": range(COUNT)}).with_transform(augment)
    arguments = TrainingArguments(
        FOLDER / ("again" if checkpoint else "first"),
        use_cpu=True,
        num_train_epochs=2,
        per_device_train_batch_size=4,
        dataloader_num_workers=2,
        dataloader_persistent_workers=True,
        dataloader_pin_memory=False,
        save_steps=3,
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to=[],
    )
    model, watch = Model(), Watch()
    trainer = Trainer(model, arguments, train_dataset=dataset, callbacks=[watch])
    if sys.argv[2:]:
        import headrace

        headrace.attach(trainer, max_delay=9)
    trainer.train(checkpoint and str(FOLDER / "first" / checkpoint))
    trainer.accelerator.wait_for_everyone()
    return model.seen, watch.loader, trainer.predict(dataset).predictions[1].tolist()


whole, loader, predicted = train()
stats = loader.stats()
options_kept = loader.max_delay == (9 if sys.argv[2:] else 64)
described = [options_kept, loader.plan().order, stats.batches, stats.moved_samples]
resumed = {done: train(f"checkpoint-{done}")[0] for done in (3, 12)}
write("trainer", whole=whole, resumed=resumed, predicted=predicted, loader=described)
