"""It knows nothing of Headrace."""

import torch.distributed
from shared import Model, Uneven, write
from torch.utils.data import DataLoader, DistributedSampler

torch.distributed.init_process_group("gloo")
sampler = DistributedSampler(Uneven())
loader = DataLoader(Uneven(), 4, sampler=sampler, num_workers=2, persistent_workers=True)
model = torch.nn.parallel.DistributedDataParallel(Model())
epochs, drawn = [], []
for epoch in range(2):
    sampler.set_epoch(epoch)
    for batch in loader:
        model(**batch)["loss"].backward()
    epochs.append(model.module.seen)
    drawn.append(list(sampler))
    model.module.seen = []
write("ddp", epochs=epochs, drawn=drawn, loader=type(loader).__module__.partition(".")[0])
torch.distributed.destroy_process_group()
