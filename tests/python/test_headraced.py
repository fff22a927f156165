"""headraced and its config file."""

import re
import subprocess

import numpy as np
import pytest
import soundfile
import torch
import yaml
from daemons import SCRIPTS
from stand_ins import PROJECT
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

from headrace import ops

STEPS = {
    "Resize: 48": tv.Resize(48),
    "Resize: {size: [30, 20], interpolation: bicubic}": tv.Resize(
        (30, 20), tv.InterpolationMode.BICUBIC
    ),
    "CenterCrop: [20, 30]": tv.CenterCrop((20, 30)),
    "Pad: {padding: [1, 2], fill: 9}": tv.Pad((1, 2), 9),
    "Grayscale: 3": tv.Grayscale(3),
    "RandomHorizontalFlip: 1": tv.RandomHorizontalFlip(1),
    "RandomVerticalFlip: {p: 1}": tv.RandomVerticalFlip(1),
    "GaussianBlur: {kernel_size: [3, 7], sigma: 1.5}": tv.GaussianBlur((3, 7), 1.5),
}


def check(path):
    done = subprocess.run([SCRIPTS / "headraced", "--check", path], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_steps_mean_what_torchvisions_do(daemons, root):
    ending = "ToTensor, Normalize: {mean: [0.4, 0.5, 0.6], std: 0.25}"
    lines = [
        f"  d{n}: {{folder: {root}, images: [{text}, {ending}]}}" for n, text in enumerate(STEPS)
    ]
    daemon = daemons.headraced("\n".join(["listen: ipc://socket", "datasets:", *lines]))
    for number, step in enumerate(STEPS.values()):
        recipe = tv.Compose([step, tv.ToTensor(), tv.Normalize([0.4, 0.5, 0.6], [0.25] * 3)])
        expected = list(data.DataLoader(datasets.ImageFolder(root, recipe)))
        got = list(daemons.connect(dataset=f"d{number}"))
        torch.testing.assert_close(got, expected, atol=8.1 / 255, rtol=0)
    assert not any(
        "python" in region.path.rsplit("/")[-1] for region in daemon.process.memory_maps()
    )
    assert daemon.stop() == 0


def test_the_example_serves_real_photos(daemons, real_data):
    text = (PROJECT / "examples/imagenet.yaml").read_text()
    text = re.sub("ipc://.*", daemons.ipc, text.replace("/data/", f"{real_data}/"))
    daemons.headraced(text)
    job, folder = daemons.connect(), datasets.ImageFolder(real_data / "imagenet/train")
    labels = {}
    for images, classes in job:
        assert (images.shape[1:], images.dtype) == ((3, 224, 224), torch.float32)
        labels.update(zip(job.last_keys, classes.tolist(), strict=True))
    assert labels == dict(enumerate(folder.targets))


def test_speech_volumes_and_a_bad_file(daemons, root):
    rng = np.random.default_rng(0)
    for name in ("clips", "scans", "masks"):
        (daemons.folder / name).mkdir()
    soundfile.write(daemons.folder / "clips/a.wav", rng.uniform(-1, 1, 4000), 16000)
    scan, mask = rng.random((1, 8, 8, 8), np.float32), rng.integers(0, 3, (1, 8, 8, 8), np.uint8)
    np.save(daemons.folder / "scans/a.npy", scan)
    np.save(daemons.folder / "masks/a.npy", mask)
    (root / "a/1.png").write_bytes(b"no image")
    daemons.headraced(f"""
listen: ipc://socket
datasets:
  speech: {{folder: clips, speech: {{n_mels: 20}}}}
  volumes: {{folder: scans, volumes: {{masks: masks, crop: 8}}}}
  photos: {{folder: {root}, images: [CenterCrop: 8], batch_size: 3}}
""")
    ((features, _),) = daemons.connect(dataset="speech")
    assert torch.equal(features[0], ops.SpeechPipeline(n_mels=20)(daemons.folder / "clips/a.wav"))
    ((scans, masks),) = daemons.connect(dataset="volumes")
    assert (scans.tolist(), masks.tolist()) == ([scan.tolist()], [mask.tolist()])
    batches = iter(daemons.connect(dataset="photos"))
    with pytest.raises(RuntimeError, match=r"a/1\.png"):
        next(batches)
    assert next(batches)[1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("dataset", "text"),
    [
        ("{folder: ., images: [], batchsize: 2}", "no key 'batchsize' here; there are: folder"),
        ("{folder: ., images: [], shuffle: maybe}", "shuffle should be true or false"),
        ("{folder: ., images: [], batch_size: -1}", "batch_size should be a whole number"),
        ("{folder: ., images: [], weight: 0}", "weight should be"),
        ("{folder: ., folder: ., images: []}", "folder is given twice"),
        ("{folder: ., images: [Sharpen]}", "Sharpen is no native step"),
        ("{folder: ., images: ['Resize:8']}", "a space after the colon"),
        ("{folder: ., images: [ToTensor, Normalize: {std: 0}]}", "std of 0"),
        ("{folder: ., images: [RandomCrop]}", "RandomCrop lacks a size"),
        ("{folder: ., images: [ToTensor, Resize: 8]}", "Resize goes before ToTensor"),
        ("{folder: ., images: &a [*a]}", "a step is"),
        ("{folder: absent, images: []}", "absent.*No such file"),
        ("{folder: ., speech: {}}", "holds no"),
        ("{folder: ., keep: true, images: [Resize: 8, RandomVerticalFlip]}", "has random steps"),
        ("{folder: ., keep: true, speech: {time_masks: 1}}", "has random steps"),
        ("{folder: ., keep: true, volumes: {masks: ., crop: 8}}", "has random steps"),
        ("{folder: ~, images: []}", "needs a folder"),
        ("{folder: 'null', images: []}", "null.*No such file"),
        ("{<<: 3}", "<< takes a mapping"),
        ("&a {<<: *a}", "needs a folder"),
        ("{folder: .}", "one of images, speech and volumes"),
        ("{folder: [", "did not find"),
        ("\n\tfolder: .", "indented with tabs"),
        ("\xa0folder: .", "no-break spaces"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_line(root, dataset, text):
    (root / "config.yaml").write_text(f"listen: ipc://socket\ndatasets:\n  photos: {dataset}")
    code, message = check(root / "config.yaml")
    assert code == 2
    assert re.search(rf"config.yaml, line [34]: .*{text}", message)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(root, encoding):
    text = "listen: ipc://socket\r\ndatasets:\r\n  f\xf6t\xf6s:\r\n    folder: .\r\n    images: []"
    (root / "config.yaml").write_bytes(text.encode(encoding))
    assert check(root / "config.yaml") == (0, "")


def test_nulls_merges_and_tildes_mean_what_they_do_in_yaml(daemons, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent))
    text = f"""
listen: ipc://socket
token_file: null
shared: &shared {{folder: ~/{root.name}, batch_size: 2, images: [CenterCrop: 8, ToTensor: ~]}}
datasets:
  plain: &plain {{<<: *shared, cache: ~, speech: null, keep: true}}
  own: {{batch_size: 3, <<: *plain}}
  first: {{<<: [{{<<: {{batch_size: 6}}}}, *plain]}}
  unset: {{<<: *plain, batch_size: NULL}}
"""
    daemons.headraced(text)
    for name, settings in yaml.safe_load(text)["datasets"].items():
        images, _ = next(iter(daemons.connect(dataset=name)))
        assert images.shape == (settings["batch_size"] or 1, 3, 8, 8)


def test_merges_without_end_are_refused(root):
    keys = ", ".join(f"k{n}: 1" for n in range(9000))
    (root / "config.yaml").write_text(f"a: &a {{{keys}}}\nb: [{'{<<: *a}, ' * 9000}]")
    assert "<< merges too much" in check(root / "config.yaml")[1]
