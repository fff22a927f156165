"""The ranks that the second argument names raise in their seventh step. Without one, it resumes."""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from shared import FOLDER, RANK, Model, Uneven, write

import headrace


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        if self.global_step == 6 and RANK in sys.argv[2:]:
            write("before", seen=self.model.seen)
            raise MemoryError
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(kind, checkpoint=None):
    module, quiet = Module(), {"enable_progress_bar": False, "enable_model_summary": False}
    saver = ModelCheckpoint(FOLDER, "rescued", save_on_exception=True)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, max_epochs=1, callbacks=[saver], logger=False, **quiet
    )
    trainer.fit(module, kind(Uneven(), 4, True, num_workers=2), ckpt_path=checkpoint)
    return module.model.seen


if sys.argv[2:]:
    fit(headrace.DataLoader)
seen = fit(headrace.DataLoader, FOLDER / "rescued.ckpt")
# As the manual has it.
checkpoint = torch.load(FOLDER / "rescued.ckpt")
del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
torch.save(checkpoint, FOLDER / f"plain-{RANK}.ckpt")
write(
    "resumed", seen=seen, plain=len(fit(torch.utils.data.DataLoader, FOLDER / f"plain-{RANK}.ckpt"))
)
