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


def make_trainer(checkpoint=None, **options):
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
    watch = Watch()
    trainer = Trainer(args=arguments, train_dataset=dataset, callbacks=[watch], **options)
    if sys.argv[2:]:
        import headrace

        headrace.attach(trainer, max_delay=9, order="samples", on_error="skip")
    return trainer, watch


def train(checkpoint=None):
    trainer, watch = make_trainer(checkpoint, model=Model())
    trainer.train(checkpoint and str(FOLDER / "first" / checkpoint))
    trainer.accelerator.wait_for_everyone()
    predicting = trainer.get_test_dataloader(trainer.train_dataset)
    assert (predicting.plan().order, predicting.on_error) == ("strict", "raise")
    predicted = trainer.predict(trainer.train_dataset).predictions[1].tolist()
    return trainer.model.seen, watch.loader, predicted


def search():
    trainer, watch = make_trainer("search", model_init=Model)
    trainer.eval_dataset = trainer.train_dataset
    trainer.hyperparameter_search(lambda _: {}, lambda _: 0.0, 2, backend="optuna")
    return [watch.loader.plan().order, watch.loader.max_delay, watch.loader.stats().epochs]


whole, loader, predicted = train()
stats = loader.stats()
options_kept = loader.max_delay == (9 if sys.argv[2:] else 64)
described = [options_kept, loader.plan().order, stats.batches, stats.moved_samples]
resumed = {done: train(f"checkpoint-{done}")[0] for done in (3, 12)}
write(
    "trainer", whole=whole, resumed=resumed, predicted=predicted, loader=described, search=search()
)
