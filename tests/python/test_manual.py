"""The manual's examples do what it says, and its links lead somewhere."""

import contextlib
import glob
import io
import json
import os
import re
import shutil
import tarfile
import types
from pathlib import Path

import numpy as np
import pytest
import soundfile
import stand_ins
import stores
import torch
import torchvision
from PIL import Image
from support import Computed, assert_same, draw_randomness, run_script
from torchvision import datasets
from torchvision.transforms import v2

import headrace
from headrace._remote import client

PAGES = sorted([stand_ins.PROJECT / "README.md", *stand_ins.PROJECT.glob("docs/*.md")])
PHOTOS = 130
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
    for number in range(1, PHOTOS):
        shutil.copy(folder / "train/cat/a.jpg", folder / f"train/cat/b{number}.jpg")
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


class Example:
    """Its code, and the names that the text around it takes for granted."""

    def __init__(self, name, daemons, monkeypatch):
        self.code, self.daemons, self.monkeypatch = EXAMPLES[name], daemons, monkeypatch
        self.transform = v2.Compose([v2.Resize(8), v2.ToImage()])
        self.dataset = datasets.ImageFolder("train", self.transform)
        self.loaders = []  # that it has made

    def _make_loader(self, *arguments, **options):
        self.loaders.append(headrace.DataLoader(*arguments, **options))
        return self.loaders[-1]

    def loader(self):
        return headrace.DataLoader(self.dataset, 64, True, num_workers=2)

    def serve(self):
        self.daemons.serve(self.loader)
        self.code = re.sub(r'"[a-z+]+://.*?"', repr(self.daemons.ipc), self.code)

    def stand_in_for_a_gpu(self):
        cuda = stand_ins.Cuda(self.daemons.folder)
        cuda.install(self.monkeypatch)
        return cuda

    def run(self, **given):
        """What the example has defined, and what it has `printed`."""
        printed = io.StringIO()
        given |= {"headrace": headrace, "torch": torch, "v2": v2, "glob": glob.glob}
        given |= {"DataLoader": self._make_loader, "print": lambda text: print(text, file=printed)}
        given |= {"dataset": self.dataset, "transform": self.transform}
        self.names = dict(given)
        exec(self.code, self.names)
        made = {name: value for name, value in self.names.items() if given.get(name) is not value}
        return types.SimpleNamespace(**made, printed=printed.getvalue())


def sizes(loader):
    return [len(batch[0]) for batch in loader]


def check_readme_0(example):
    made = example.run()
    assert made.images.shape == (2, 3, 8, 8)
    assert f"{PHOTOS} samples in 3 batches" in made.printed


check_index_0 = check_readme_0


def check_daemon_0(example):
    example.daemons.serve(example.run().make_loader)
    with headrace.connect(example.daemons.ipc) as job:
        assert sizes(job) == [64, 64, 2]


def check_daemon_1(example):
    example.serve()
    made = example.run()
    assert (made.epoch, len(made.images), sizes(made.loader)) == (89, 2, [128, 2])


def check_daemon_2(example):
    example.serve()
    cuda = example.stand_in_for_a_gpu()
    batches = list(example.run().loader)
    assert (sizes(batches), len(cuda._targets)) == ([64, 64, 2], 6)
    cuda.finish()


def check_ray_0(example):
    """test_ray.py starts a cluster."""
    assert "4 processes and 16 Ray actors" in str(example.run().loader.plan())


def check_datasets_0(example):
    made = example.run()
    assert [len(made.train), len(made.val), len(made.web)] == [PHOTOS, 1, 147]
    for image, label in (made.train[0], made.val[0], made.web[146]):
        assert (image.shape, label) == ((3, 8, 8), 0)


def check_deferred_0(example):
    assert f"100% of Pillow's {PHOTOS} JPEGs ran in C" in example.run(Image=Image).printed


def check_frameworks_0(example):
    assert "gave what torch gives, in all 3 batches" in example.run(loader=example.loader()).printed


def check_frameworks_1(example):
    """test_frameworks.py resumes from a real checkpoint that has been changed so."""
    loop = {"combined_loader": [example.loader().state_dict()], "other": 1}
    torch.save({"loops": {"fit_loop": {"state_dict": loop}}}, "last.ckpt")
    example.run(path="last.ckpt")
    assert torch.load("last.ckpt")["loops"]["fit_loop"]["state_dict"] == {"other": 1}


def check_frameworks_2(example):
    import transformers
    from accelerate import Accelerator

    accelerator = Accelerator()
    arguments = transformers.TrainingArguments("output", report_to=[], dataloader_num_workers=1)
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=example.dataset)
    example.run(accelerator=accelerator, trainer=trainer)
    prepared = accelerator.prepare(torch.utils.data.DataLoader(example.dataset, 64, num_workers=1))
    assert sizes(prepared) == [64, 64, 2]
    assert prepared.base_dataloader.stats().native_samples == PHOTOS
    assert trainer.get_train_dataloader().base_dataloader.plan().max_delay == 16


def check_gpu_0(example):
    cuda = example.stand_in_for_a_gpu()
    batches = list(example.run().loader)
    assert (sizes(batches), len(cuda._targets)) == ([PHOTOS], 2)
    cuda.finish()


def check_loader_0(example):
    assert "8 C threads" in example.run().printed


def check_loader_1(example):
    loader = example.run().loader
    assert (loader.on_error, loader.stats().samples) == ("skip", 2 * PHOTOS)


def check_loader_2(example):
    example.code = example.code.replace("(DataLoader)", "(headrace.DataLoader)")
    loader = example.run().OnDevice(example.dataset, "cuda:3")
    assert (sizes(loader), loader.device, loader.max_delay) == ([64, 64, 2], "cuda:3", 16)


def check_order_0(example):
    made = example.run()
    assert (made.train.plan().order, made.val.plan().order) == ("samples", "strict")


def check_order_1(example):
    example.dataset = Computed(4, draw_randomness)
    loader = example.run(numpy=np).loader
    (first,), (second,) = loader, loader
    assert list(map(torch.equal, first, second)) == [True, False, True, False]


def check_order_2(example):
    noisy = example.run(numpy=np).Noisy()
    loader = headrace.DataLoader(Computed(8, lambda _: noisy.generator.random()), num_workers=2)
    assert len(set(map(float, loader))) == 8


def check_native_0(example):
    shown = example.code.partition("# ")[2].strip()
    assert shown in example.run(torchvision=torchvision).printed


def check_failures_0(example):
    example.dataset.samples[5] = ("gone.jpg", 0)
    made = example.run()
    assert (sizes(made.loader), made.printed.partition(":")[0]) == ([64, 64, 2], "gone.jpg")


def check_native_1(example):
    assert_same(example.run().image, example.dataset[0][0])


def check_profiler_0(example):
    loader = example.loader()
    list(loader)
    assert f"{PHOTOS} samples" in example.run(loader=loader).printed
    assert "Headrace report" in Path("report.html").read_text()
    assert json.loads(Path("report.json").read_text())["samples"] == PHOTOS
    assert len(Path("costs.csv").read_text().splitlines()) == PHOTOS + 1
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def check_resume_0(example):
    loader = example.loader()
    next(iter(loader))
    made = example.run(loader=loader, model=torch.nn.Identity(), path="checkpoint.pt")
    assert (len(made.batch[0]), loader.stats().samples) == (2, PHOTOS)


def check_resume_1(example):
    example.run()
    keys = []
    for loader in example.loaders:
        torch.manual_seed(0)
        keys.append([loader.last_keys for _ in loader])
    assert keys[0] == keys[1]
    assert len(Path("order-0.jsonl").read_text().splitlines()) == 1 + len(keys[0]) == 4


def check_scheduling_0(example):
    example.run()
    assert sizes(example.loaders[0]) == [64, 64, 2]
    assert b"ImageFolder of 130 samples" in Path("costs.headrace").read_bytes()


def check_streams_0(example):
    made = example.run()
    assert sorted(torch.cat(list(made.loader)).tolist()) == list(range(1000))
    assert "1000 samples" in made.printed.replace(",", "")


def check_workloads_0(example):
    (((image,), (target,)),) = loader = example.run().loader
    assert image.shape[1:] == target["masks"].shape[1:] in ((640, 640), (800, 800))
    assert loader.stats().native_samples == 1


def check_workloads_1(example):
    made = example.run()
    assert (made.features.shape, made.lengths, made.transcripts) == ((1, 2, 240), 2, ["hello"])


def check_workloads_2(example):
    image, mask = example.run().dataset[0]
    assert (image.shape, int(mask.sum())) == ((1, 128, 128, 128), 64)


@contextlib.contextmanager
def served_on_loopback(example):
    example.monkeypatch.setenv("XDG_CACHE_HOME", str(example.daemons.folder))
    with stores.rclone("webdav", os.getcwd()) as port:
        url = f"http://127.0.0.1:{port}"
        places = {
            "s3://bucket": url,
            "https://example.org/data": url,
            "gs://bucket": f"{url}/shards",
        }
        for shown, real in {**places, "/scratch": str(example.daemons.folder)}.items():
            example.code = example.code.replace(shown, real)
        assert set(re.findall(r"\w+://[^/:]*", example.code)) <= {"http://127.0.0.1"}
        yield url
        client.stop()


def check_remote_0(example):
    with served_on_loopback(example):
        example.code = example.code.replace("{000..146}", "{000..002}")
        made = example.run()
        assert (sizes(made.loader), len(made.val), len(made.web)) == ([PHOTOS], 1, 3)


def check_remote_1(example):
    with served_on_loopback(example) as url:
        photos = example.run(io=io, Image=Image).Photos
        dataset = photos([(f"{url}/train/cat/a.jpg", 0)] * 3, example.transform)
        loader = headrace.DataLoader(dataset, 3, num_workers=1)
        assert (sizes(loader), loader.stats().fetches["requests"] >= 3) == ([3], True)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name, workplace, daemons, monkeypatch):
    monkeypatch.chdir(workplace)
    example = Example(name, daemons, monkeypatch)
    globals()[f"check_{name.lower().replace(' ', '_')}"](example)
    example.names.clear()


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_into_the_manual_lead_somewhere(name):
    """`./run docs` checks those within it."""
    page = stand_ins.PROJECT / name
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path
        assert target.exists(), path
        heads = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", head).lower().replace(" ", "-") for head in heads]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


def test_the_tutorials_script_runs_with_its_changes(workplace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (stand_ins.PROJECT / "examples/train.py").read_text()
    page = (stand_ins.PROJECT / "docs/tutorial.md").read_text()
    for old, new in re.findall(r"(?m)^-(.*)\n((?:\+.*\n)+)", page):
        assert old in script
        script = script.replace(old, re.sub(r"(?m)^\+", "", new))
    printed = run_script(tmp_path, script, workplace / "train").stdout
    assert "100% of Pillow's" in printed
    assert "starts before this one ends" in printed
    assert f"{10 * PHOTOS} samples in 50 batches" in printed
