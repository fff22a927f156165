"""The manual's examples run, and its links lead somewhere."""

import glob
import json
import re
import shutil
import tarfile

import numpy as np
import pytest
import soundfile
import stand_ins
import torch
from torchvision import datasets
from torchvision.transforms import v2

import headrace

PAGES = sorted([stand_ins.PROJECT / "README.md", *stand_ins.PROJECT.glob("docs/*.md")])
EXAMPLES = {
    f"{page.stem} {number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
}


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    for name in ("train/cat", "train2017", "annotations", "shards", "data"):
        (folder / name).mkdir(parents=True)
    v2.functional.to_pil_image(torch.zeros(3, 9, 9)).save(folder / "train/cat/a.jpg")
    shutil.copy(folder / "train/cat/a.jpg", folder / "train2017")
    (folder / "val.csv").write_text("path,label\ntrain/cat/a.jpg,cat")
    (folder / "a.cls").write_text("0")
    for number in range(147):
        with tarfile.open(folder / f"shards/train-{number:03}.tar", "w") as shard:
            shard.add(folder / "train/cat/a.jpg", "a.jpg")
            shard.add(folder / "a.cls", "a.cls")
    images = [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 9}]
    document = {"images": images, "categories": [], "annotations": []}
    (folder / "annotations/instances_train2017.json").write_text(json.dumps(document))
    soundfile.write(folder / "a.wav", np.zeros(800), 16000)
    (folder / "clips.csv").write_text("path,text\na.wav,hello")
    for name, kind in (("x", np.float32), ("y", np.uint8)):
        np.save(folder / f"data/a_{name}.npy", np.ones((1, 4, 4, 4), kind))
    return folder


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, workplace, daemons, monkeypatch):
    monkeypatch.chdir(workplace)
    transform = v2.Compose([v2.Resize(8), v2.ToImage()])
    dataset, code = datasets.ImageFolder("train", transform), EXAMPLES[name]
    first = headrace.DataLoader(dataset, num_workers=1)
    names = {"headrace": headrace, "DataLoader": headrace.DataLoader, "torch": torch, "v2": v2}
    names |= {"dataset": dataset, "transform": transform, "loader": first, "glob": glob.glob}
    names |= {"model": torch.nn.Identity(), "path": "checkpoint.pt"}
    if "attach" in code:
        import transformers
        from accelerate import Accelerator

        names["accelerator"] = Accelerator()
        arguments = transformers.TrainingArguments("output", report_to=[])
        names["trainer"] = transformers.Trainer(torch.nn.Linear(1, 1), arguments)
    if "cuda" in code:
        stand_ins.Cuda(daemons.folder).install(monkeypatch)
    if "connect(" in code:
        daemons.serve(lambda: first)
        code = re.sub(r'"[a-z+]+://.*?"', repr(daemons.ipc), code)
    exec(code, names)
    if "ray" not in code:  # test_ray.py starts a cluster
        assert len(list(names["loader"])) == len(names["loader"]) == 1
    names.clear()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        heads = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", head).lower().replace(" ", "-") for head in heads]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"
