import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.utils import broadcast_object_list
from shared import FOLDER, Uneven, count_step, pairs, write

import headrace


def start(seed, batch_size=4, stateful=False):
    torch.manual_seed(seed)
    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=stateful)
    )
    headrace.attach(accelerator)
    loader = headrace.DataLoader(Uneven(), batch_size, True, num_workers=2, max_delay=9)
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

accelerator, loader = start(1)
accelerator.load_state(FOLDER / "checkpoint")
rest = skip_first_batches(loader, 3)
assert len(rest) == len(whole) - 3
resumed = [pairs(batch) for batch in rest]
assert len(list(loader)) == len(whole)

# A stateful loader goes on by itself. accelerate has all ranks write its state to one file.
accelerator, loader = start(0, stateful=True)
stateful = []
for batch in loader:
    stateful.append(pairs(batch))
    if len(stateful) == 3:
        accelerator.save_state(FOLDER / "stateful")
        firsts = broadcast_object_list([loader.state_dict()])
accelerator.wait_for_everyone()
accelerator, loader = start(1, stateful=True)
accelerator.load_state(FOLDER / "stateful")
assert sorted(sum(map(pairs, loader), [])) == sorted(sum(stateful[3:], []))  # noqa: RUF017
accelerator, loader = start(1, stateful=True)
loader.load_state_dict(*firsts)
assert len(list(loader)) == len(whole) - 3

# As with a stock loader: without skipping, or with other batches, a whole epoch follows.
for batch_size in (4, 8):
    accelerator, loader = start(1, batch_size)
    accelerator.load_state(FOLDER / "checkpoint")
    assert len(list(loader)) == len(loader)

# Skipping without a state keeps the options, and a stock loader's attributes are no options.
stock = torch.utils.data.DataLoader(Uneven(), 4)
stock.device = "its owner's"
assert accelerator.prepare(stock).base_dataloader.device is None
ours = accelerator.prepare(headrace.DataLoader(Uneven(), 4, device="cpu", channels_last=True))
rest = skip_first_batches(ours, 2).base_dataloader
assert (rest.device, rest.channels_last, len(rest)) == ("cpu", True, len(ours) - 2)
write("accelerate", whole=whole, resumed=resumed, gathered=gathered, loader=described)
accelerator.end_training()
