"""The tutorial's script: python train.py FOLDER, whose subfolders are the classes."""

import sys
import time
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms


class Photos(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: str) -> None:
        self.paths = sorted(Path(folder).glob("*/*.[jJ][pP]*[gG]"))
        self.classes = sorted({path.parent.name for path in self.paths})
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, key: int) -> tuple[torch.Tensor, int]:
        path = self.paths[key]
        return self.transform(Image.open(path).convert("RGB")), self.classes.index(path.parent.name)


def main() -> None:
    dataset = Photos(sys.argv[1])
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.MaxPool2d(1, 32), nn.Flatten(), nn.Linear(147, len(dataset.classes)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.set_num_threads(1)
    for epoch in range(10):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(0.06)  # in the place of a large model on a GPU
        print(f"epoch {epoch}: loss {loss.item():.2f}")


if __name__ == "__main__":
    main()
