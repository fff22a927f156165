"""The ImageNet recipe under a package's DataLoader, as a program for an interpreter that has other
versions of the packages. It is spoken to as dali.py is."""

import importlib
import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any


def _serve(
    paths: list[str], batch_size: int, workers: int, side: int, mean: Any, deviation: Any
) -> None:
    sys.path.insert(0, sys.argv[1])
    from torchvision import datasets, transforms

    geometry = transforms.RandomResizedCrop(side), transforms.RandomHorizontalFlip()
    ending = transforms.ToTensor(), transforms.Normalize(mean, deviation)
    with tempfile.TemporaryDirectory() as root:
        Path(root, "photos").mkdir()
        recipe = transforms.Compose([*geometry, *ending])
        dataset = datasets.ImageFolder(root, recipe, allow_empty=True)
    dataset.samples = [(path, key) for key, path in enumerate(paths)]
    package, required = map(importlib.import_module, sys.argv[2:])
    if not Path(required.__file__ or "").is_relative_to(sys.argv[1]):
        sys.exit(f"{sys.argv[1]} does not hold {required.__name__}")
    logging.getLogger("headrace").setLevel(logging.ERROR)
    options = {"work_ahead": False} if package.__name__ == "headrace" else {}
    loader = package.DataLoader(
        dataset, batch_size, True, num_workers=workers, persistent_workers=True, **options
    )
    print("[]", flush=True)
    for _ in sys.stdin:
        for _, keys in loader:
            print(json.dumps(keys.tolist()), flush=True)
            sys.stdin.readline()
        print("[]", flush=True)


if __name__ == "__main__":
    _serve(*json.loads(sys.stdin.readline()))
