"""What it costs to open a long list, and annotations of the size of COCO's train2017."""

import json
import random
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from headrace.datasets import CocoDetection, FileList

from .context import Context
from .isolation import in_fresh_interpreter

ROWS = 10_000_000
MOST_SECONDS = 15
MOST_TIMES_THE_FILE = 3

# As in instances_train2017.json, which has 470 MB.
_IMAGES, _ANNOTATIONS, _CORNERS = 118_287, 860_001, 27

_LISTS: dict[str, tuple[str, Callable[[int], str]]] = {
    "CSV, short paths and whole numbers": ("path,label\n", lambda n: f"a/{n}.jpg,{n % 1000}\n"),
    "CSV, names of classes": ("", lambda n: f"n{n % 1000:08}/{n}.JPEG,class {n % 1000}\n"),
    "CSV, numbers that all differ": ("path,age\n", lambda n: f"a/{n}.jpg,{n / 7:.4f}\n"),
    "CSV, captions beyond ASCII": (
        "path,caption\n",
        lambda n: f'a/{n}.jpg,"A photo, the {n}th, of a \N{CAT FACE} in a caf\xe9"\r\n',
    ),
    "JSON Lines": ("", lambda n: f'{{"path": "a/{n}.jpg", "label": {n % 1000}}}\n'),
}


def _kilobytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) if found else 0


def _cost(path: str, masks: bool | None) -> dict[str, float]:
    before, started = _kilobytes("VmRSS"), time.process_time()
    folder = Path(path).parent
    dataset = FileList(path) if masks is None else CocoDetection(folder, path, masks=masks)
    return {
        "seconds": time.process_time() - started,
        "peak_bytes": 1024 * (_kilobytes("VmHWM") - before),
        "file_bytes": Path(path).stat().st_size,
        "samples": len(dataset),
    }


def _coco(seed: int) -> Iterator[str]:
    draw = random.Random(seed)
    images = [
        {"id": n, "file_name": f"a/{n}.jpg", "width": 640, "height": 480} for n in range(_IMAGES)
    ]
    yield json.dumps({"images": images, "categories": [{"id": 1, "name": "thing"}]})[:-1]
    shapes = [[[round(draw.uniform(0, 480), 2) for _ in range(2 * _CORNERS)]] for _ in range(999)]
    for n in range(_ANNOTATIONS):
        (polygon,) = shape = shapes[n % len(shapes)]
        annotation = {"segmentation": shape, "area": draw.random(), "iscrowd": 0, "id": n}
        annotation |= {"image_id": draw.randrange(_IMAGES), "bbox": polygon[:4], "category_id": 1}
        yield ("," if n else ',"annotations":[') + json.dumps(annotation)
    yield "]}"


def run(context: Context) -> dict[str, Any]:
    path, lists, coco = context.scratch / "listed", {}, {}
    for first in ("a/0.jpg", "n00000000/0.JPEG"):
        (context.scratch / first).parent.mkdir(exist_ok=True)
        (context.scratch / first).touch()
    for name, (header, row) in _LISTS.items():
        context.announce(name)
        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(header)
            file.writelines(map(row, range(ROWS)))
        lists[name] = in_fresh_interpreter(_cost, str(path), None)
    context.announce("COCO's JSON")
    with path.open("w") as file:
        file.writelines(_coco(context.seed))
    for masks in (False, True):
        coco[f"COCO's JSON, masks={masks}"] = in_fresh_interpreter(_cost, str(path), masks)
    path.unlink()
    limits = {"seconds": MOST_SECONDS, "times": MOST_TIMES_THE_FILE}
    return {"lists": lists, "coco": coco, "limits": limits}
