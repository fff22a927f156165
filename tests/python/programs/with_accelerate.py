import torch
from accelerate import Accelerator, skip_first_batches
from shared import FOLDER, Uneven, count_step, pairs, write

import headrace


def start(seed):
    torch.manual_seed(seed)
    accelerator = Accelerator(cpu=True)
    headrace.attach(accelerator)
    loader = headrace.DataLoader(Uneven(), 4, True, num_workers=2, max_delay=9)
    return accelerator, accelerator.prepare(loader)


accelerator, loader = start(0)
whole, gathered = [], []
for batch in loader:
    count_step()
    whole.append(pairs(batch))
    gathered += accelerator.gather_for_metrics(batch["key"]).tolist()
    if len(whole) == 3:
        accelerator.save_state(FOLDER / "checkpoint")
stats = loader.stats()
described = [loader.max_delay == 9, loader.plan().order, stats.batches, stats.moved_samples]
accelerator.wait_for_everyone()

resumed = []
for skips in (True, False):
    accelerator, loader = start(1)
    accelerator.load_state(FOLDER / "checkpoint")
    rest = skip_first_batches(loader, 3) if skips else loader
    assert not skips or len(rest) == len(whole) - 3
    resumed.append([pairs(batch) for batch in rest])
    assert len(list(loader)) == len(whole)
write("accelerate", whole=whole, resumed=resumed, gathered=gathered, loader=described)
accelerator.end_training()
