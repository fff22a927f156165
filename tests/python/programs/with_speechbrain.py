"""It knows nothing of Headrace."""

import torch
from shared import FOLDER, Uneven, count_step, pairs, write
from speechbrain.dataio.dataloader import SaveableDataLoader

for _ in range(4):
    count_step()


def make(workers):
    torch.manual_seed(0)
    return SaveableDataLoader(Uneven(), batch_size=4, shuffle=True, num_workers=workers)


results = {}
for workers in (0, 2):
    first = make(workers)
    batches = iter(first)
    done = [pairs(next(batches)) for _ in range(3)]
    first._speechbrain_save(FOLDER / "place")
    rest = [pairs(batch) for batch in batches]
    second = make(workers)
    second._speechbrain_load(FOLDER / "place", end_of_epoch=False)
    resumed = [pairs(batch) for batch in second]
    described = [second.plan().order, second._speechbrain_iterator._num_yielded, len(list(second))]
    results[workers] = {"rest": rest, "resumed": resumed, "loader": described}
write("speechbrain", results=results)
