"""What a release offers its users. `python released.py COMMIT`, with that release installed,
records it in formats/ for test_released.py."""

import base64
import contextlib
import dataclasses
import inspect
import io
import json
import os
import pickle
import re
import sys
import tarfile
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import soundfile
import torch
from PIL import Image
from support import Keys
from torchvision.transforms import v2

import headrace
from headrace import datasets, ops

FORMATS = Path(__file__).with_name("formats")
HERE = "/proc/self/cwd"  # pickles hold absolute paths


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    names = {name for name in dir(kind) if not name.startswith("_")}
    names |= {"__init__", "__call__", "__getitem__", "__iter__", "__len__", "__bool__"} & {
        name for base in kind.__mro__[:-1] for name in vars(base)
    }
    own = {
        name: _parameters(member) if inspect.isfunction(member := getattr(kind, name)) else []
        for name in names
        if not hasattr(torch.utils.data.DataLoader, name) or name.startswith("__")
    }
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return own | {field.name: [] for field in fields if not field.name.startswith("_")}


def _help(*words):
    (command,) = entry_points(group="console_scripts", name="headrace")
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        command.load()([*words, "--help"])
    return text.getvalue()


def surface():
    """Each public name and flag, with its parameters if it has any."""
    found = {}
    for module in (headrace, datasets, ops, headrace.ray):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = _parameters(value) if inspect.isroutine(value) else []
            if inspect.isclass(value):
                found |= {f"{path}.{inner}": given for inner, given in _members(value).items()}
    connection = inspect.get_annotations(headrace.connect, eval_str=True)["return"]
    results = {name: type(value) for name, value in _results().items()} | {"connection": connection}
    for name, kind in results.items():
        members = _members(kind)
        found |= {f"{name}.{inner}": members[inner] for inner in members.keys() - {"__init__"}}
    for command in re.search(r"\{(.*?)\}", _help())[1].split(","):
        flags = re.findall(r"(?m)^  (--?[\w-]+)", _help(command))
        found |= {f"headrace {command} {flag}": [] for flag in flags}
    return dict(sorted(found.items()))


def write_files():
    """Into the current folder."""
    rng = np.random.default_rng(0)
    Path("photos/cat").mkdir(parents=True)
    Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).save("photos/cat/a.png")
    Path("list.csv").write_text("path,label\nphotos/cat/a.png,2.5")
    Path("a.cls").write_text("7")
    with tarfile.open("shard.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
        shard.add("photos/cat/a.png", "a.png")
        shard.add("a.cls")
    shape = {"bbox": [1, 2, 6, 5], "segmentation": [[1, 2, 7, 2, 7, 7]]}
    document = {
        "images": [{"id": 4, "file_name": "photos/cat/a.png", "width": 16, "height": 12}],
        "annotations": [{"id": 1, "image_id": 4, "category_id": 3, **shape}],
    }
    Path("coco.json").write_text(json.dumps(document))
    soundfile.write("a.wav", rng.uniform(-1, 1, 800), 16000)
    Path("clips.csv").write_text("path,text\na.wav,hello")
    np.save("x.npy", rng.random((1, 4, 4, 4), np.float32))
    np.save("y.npy", rng.integers(0, 2, (1, 4, 4, 4), np.uint8))


class FifthFails(Keys):
    def __getitem__(self, key):
        return key + 0 // (key - 5)


def _results():
    """What the public functions return."""
    loader = headrace.DataLoader(
        FifthFails(8), 2, True, num_workers=2, on_error="skip", memory_budget=1 << 20
    )
    list(loader)
    stats = loader.stats()
    return {
        "plan": loader.plan(),
        "stats": stats,
        "slow sample": stats.slowest[0],
        "failure": dataclasses.replace(loader.errors[0], error=ZeroDivisionError("zero")),
        "verification": headrace.verify(headrace.DataLoader(range(4), 2, num_workers=1)),
    }


def objects():
    """One of each public kind, and of each that a public function returns."""
    steps = v2.Compose([v2.CenterCrop(4), v2.PILToTensor()])
    folder = datasets.Folder(f"{HERE}/photos", ops.ImagePipeline(steps, exif=True, cache=1 << 16))
    interrupted = headrace.DataLoader(range(12), 3, num_workers=1)
    next(iter(interrupted))
    resumed = headrace.DataLoader(range(12), 3, num_workers=1, max_errors=7, order="strict")
    resumed.load_state_dict(interrupted.state_dict())
    native = headrace.DataLoader(folder, num_workers=1, memory_budget=1 << 20)
    return _results() | {
        "folder": folder,
        "file list": datasets.FileList(f"{HERE}/list.csv", steps),
        "shards": datasets.Shards(f"{HERE}/shard.tar", steps),
        "detection": datasets.CocoDetection(HERE, "coco.json", v2.PILToTensor(), masks=True),
        "speech": datasets.FileList(f"{HERE}/clips.csv", ops.SpeechPipeline(n_mels=4)),
        "volumes": datasets.Volumes([f"{HERE}/x.npy"], [f"{HERE}/y.npy"], ops.VolumePipeline(4)),
        "padding loader": headrace.DataLoader(
            [np.ones(2), np.ones(3)], 2, num_workers="auto", collate_fn=ops.PaddedBatch(4)
        ),
        "listing loader": headrace.DataLoader([(1, 2)], collate_fn=ops.ListedBatch()),
        "resumed loader": resumed,
        "native loader": native,
        "native plan": native.plan(),
        "inline plan": headrace.DataLoader(range(4)).plan(),
        "remote workers": headrace.ray.Workers(3, num_cpus=2),
    }


def _plain(value):
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return np.round(value.numpy() * 1.0, 2).tolist() if torch.is_tensor(value) else value


def behaviour(thing):
    """What a user sees of it, as JSON."""
    if isinstance(thing, headrace.DataLoader):
        options = [thing.order, thing.max_errors, thing.memory_budget, bool(thing.in_order)]
        return [options, thing.plan().order, _plain(list(thing))]
    if isinstance(thing, torch.utils.data.Dataset):
        return [repr(thing), len(thing), thing.path(0), _plain(thing[0])]
    if hasattr(thing, "differences"):  # a later release may say more
        return [repr(thing), str(thing).splitlines()[0]]
    return thing.count if isinstance(thing, headrace.ray.Workers) else [repr(thing), str(thing)]


def record(commit):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_files()
        pickles = {name: pickle.dumps(thing) for name, thing in objects().items()}
        entries = {
            "surface": surface(),
            "pickles": {name: base64.b64encode(data).decode() for name, data in pickles.items()},
            "behaviour": {name: behaviour(pickle.loads(data)) for name, data in pickles.items()},
        }
    lines = [
        json.dumps([part, name, value]) for part in entries for name, value in entries[part].items()
    ]
    (FORMATS / f"release_{commit}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    record(sys.argv[1])
