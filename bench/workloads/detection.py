"""Mask R-CNN's recipe: resize to 800 pixels, flip and normalise, with boxes and masks."""

import contextlib
import io
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from torch.utils import data
from torchvision import tv_tensors
from torchvision.transforms import v2

from headrace._datasets.detection import usual_root
from headrace.datasets import CocoDetection
from headrace.ops import PaddedBatch

from ..photos import DEVIATION, MEAN, make_photos

BATCH_SIZE = 4
COLLATE = PaddedBatch(32)
SAMPLES = 100


class _TorchDataset(data.Dataset[Any]):
    def __init__(self, root: str, annotations: Path, transform: Any) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self.coco = COCO(annotations)
        self.root, self.transform, self.ids = root, transform, sorted(self.coco.imgs)

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, key: int) -> tuple[Any, ...]:
        number = self.ids[key % len(self.ids)]
        path = Path(self.root, self.coco.imgs[number]["file_name"])
        image = torchvision.io.decode_image(str(path), torchvision.io.ImageReadMode.RGB)
        size, objects = image.shape[1:], self.coco.imgToAnns[number]
        boxes = torch.tensor([found["bbox"] for found in objects]).view(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        shapes = list(map(self.coco.annToRLE, objects))
        masks = run_lengths.decode(shapes) if shapes else np.zeros((*size, 0), np.uint8)
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
            "labels": torch.tensor([found["category_id"] for found in objects], dtype=torch.int64),
            "masks": tv_tensors.Mask(torch.from_numpy(masks).permute(2, 0, 1).contiguous()),
        }
        return *self.transform(image, target), key


def _make_up(folder: Path) -> Path:
    rng = random.Random(0)
    document: dict[str, list[Any]] = {"images": [], "annotations": []}
    for number, path in enumerate(make_photos(folder, 50)):
        with Image.open(path) as image:
            width, height = image.size
        document["images"].append(
            {"id": number, "file_name": path, "width": width, "height": height}
        )
        for _ in range(rng.randrange(15)):
            radius = rng.uniform(5, 100)
            x, y = (rng.uniform(radius, side - radius) for side in (width, height))
            outline = x + 1j * y + radius * np.exp(2j * np.pi * np.arange(24) / 24)
            document["annotations"].append(
                {
                    "id": len(document["annotations"]),
                    "image_id": number,
                    "category_id": 1,
                    "bbox": [x - radius, y - radius, 2 * radius, 2 * radius],
                    "segmentation": [outline.view("f8").tolist()],
                }
            )
    (folder / "instances.json").write_text(json.dumps(document))
    return folder / "instances.json"


def datasets(annotations: Path | None, scratch: Path) -> tuple[Any, Any]:
    annotations = annotations or _make_up(scratch)
    root = usual_root(str(annotations))
    geometry = [v2.ToImage(), v2.Resize(800, max_size=1333), v2.RandomHorizontalFlip()]
    ending = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, DEVIATION, inplace=True)]
    transform = v2.Compose(geometry + ending)
    ours = CocoDetection(root, annotations, transform, masks=True)
    keys = [key % len(ours) for key in range(SAMPLES)]
    return _TorchDataset(root, annotations, transform), data.Subset(ours, keys)
