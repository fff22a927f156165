"""`headrace check`."""

import json
import os
import pty
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import soundfile
from images import noise
from PIL import Image

from headrace._cli import main


def check(*arguments):
    """In a process of its own: OpenMP's threads would not survive the forks of other tests."""
    command = [sys.executable, "-m", "headrace", "check", "--workers=3", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout.splitlines(), done.stderr


def test_every_kind_of_dataset_has_each_bad_file_listed_once(root):
    photo = (root / "a/2.jpg").read_bytes()
    (root / "a/cut\n\x1b[31m.jpg").write_bytes(photo[:-200])
    (root / "a/empty.png").touch()
    noise(9, 9).save(root / "a/fine.webp")
    os.mkfifo(root / "a/pipe.jpg")
    soundfile.write(root / "fine.flac", np.zeros(99), 8000)
    (root / "noise.wav").write_text("no sound")
    np.save(root / "fine.npy", np.zeros((2, 2, 2)))
    np.save(root / "nan.npy", np.full((2, 2, 2), np.nan))
    with tarfile.open(root / "shard.tar", "w") as shard:
        shard.add(root / "a/empty.png", "k.png")
        shard.add(root / "a/0.jpg", "l.jpg")
    (root / "cut.tar").write_bytes((root / "shard.tar").read_bytes()[:700])
    (root / "list.csv").write_text("path,label\na/0.jpg,1\ngone.jpg,\n")
    images = [{"id": 1, "file_name": "a/0.jpg", "width": 4, "height": 150}]
    (root / "coco.json").write_text(json.dumps({"images": images}))
    status, lines, summary = check(root, root / "list.csv", root / "coco.json")
    expected = [
        "cut.tar is truncated",
        "list.csv, line 3: the label '' is empty",
        "shard.tar:k.png is not an image",
        "a/cut\\n\\x1b[31m.jpg cannot be read: image file is truncated",
        "a/empty.png is not an image",
        "a/pipe.jpg is not a regular file",
        "noise.wav cannot be read as sound",
        "nan.npy has a voxel that is infinite or not a number",
        "gone.jpg cannot be read: No such file",
        "a/0.jpg has 40 x 150 pixels, and its annotations say 4 x 150",
    ]
    for line, start in zip(lines, expected, strict=True):
        assert line.startswith(f"{root}/{start}")
    assert status == 1
    assert "Files checked: 19; bad: 8" in summary


def is_bad(path):
    try:
        Image.open(path).convert("RGB")
    except Exception:
        return True
    return False


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_real_data_is_bad_just_where_pillow_says_so(real_data):
    others = ["coco/annotations/instances_val2017.json", "speech/librispeech/transcripts.csv"]
    others += ["kits19/case_00061", "speech/fsdd", "pngsuite"]
    _, lines, _ = check(*(real_data / name for name in others))
    expected = [str(path) for path in sorted(real_data.glob("pngsuite/**/*.png")) if is_bad(path)]
    assert [line.split()[0] for line in lines] == expected
    assert expected


def test_a_terminal_gets_a_progress_bar(root):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "headrace", "check", root]
    subprocess.run(command, stderr=theirs, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"6/6" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


def test_nothing_to_check_is_an_error(tmp_path, capsys):
    assert main(["check", str(tmp_path)]) == main(["check", str(tmp_path / "none")]) == 2
    assert "holds no images" in capsys.readouterr().err


def test_a_box_without_an_area_is_named_and_is_no_fault(root):
    images = [{"id": 1, "file_name": "a/0.jpg", "width": 40, "height": 150}]
    annotations = [
        {"id": number, "image_id": 1, "category_id": 1, "bbox": [9, 9, 5, height]}
        for number, height in enumerate([0.5, 0])
    ]
    (root / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    status, (line,), _ = check(root / "coco.json")
    assert "coco.json, annotation 1 of image 1: its box [9, 9, 5, 0] has no area" in line
    assert status == 0
