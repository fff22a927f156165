"""It knows nothing of Headrace, and imports timm's own subclass of the loader."""

import torch
from PIL import Image
from shared import FOLDER, write
from timm.data import create_dataset, create_loader

for index in range(12):
    (FOLDER / f"images/{index:02}").mkdir(parents=True)
    Image.new("RGB", (40, 40)).save(FOLDER / f"images/{index:02}/a.jpg")
results = {}
for multi in (False, True):
    loader = create_loader(
        create_dataset("", str(FOLDER / "images")),
        (3, 32, 32),
        4,
        is_training=True,
        num_workers=2,
        device=torch.device("cpu"),
        use_multi_epochs_loader=multi,
    )
    epochs = [sorted(label for _, labels in loader for label in labels.tolist()) for _ in range(2)]
    results[str(multi)] = [epochs, isinstance(loader.loader, torch.utils.data.DataLoader)]
write("timm", **results)
