"""Writes each fuzz target's first inputs into FOLDER/TARGET."""

import gzip
import io
import itertools
import json
import random
import struct
import sys
import tarfile
from pathlib import Path

import nibabel
import numpy as np
import soundfile
from PIL import Image


def images():
    rng = random.Random(0)
    picture = Image.frombytes("RGB", (37, 21), rng.randbytes(37 * 21 * 3))
    jpeg = [{"subsampling": s, "progressive": p} for s in range(3) for p in (False, True)]
    forms = [("RGB", "JPEG", options) for options in (*jpeg, {"restart_marker_rows": 1})]
    exif = Image.Exif()
    exif[0x0112] = 7
    forms.append(("RGB", "JPEG", {"exif": exif}))
    forms += [(mode, "JPEG", {}) for mode in ("L", "CMYK")]
    forms += [(mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
    recipes = [
        [byte for kind in range(first, first + 4) for byte in (kind, 15, 17, 3)]
        for first in range(0, 16, 4)
    ]
    for (mode, kind, options), recipe in itertools.product(forms, recipes):
        file = io.BytesIO()
        picture.convert(mode).save(file, kind, quality=30, **options)
        yield bytes(recipe) + file.getvalue()


def node(kind, bits, shape=(), dtype=(0, 0), rest=b""):
    """As workers/record.c writes it."""
    head = struct.pack(f"=6B2xQ{len(shape)}q", kind, len(shape), 0, 0, *dtype, bits, *shape)
    return head + rest + bytes(-len(rest) % 8)


def records():
    text = node(8, 5, rest=b"label")
    leaves = [node(kind, 1) for kind in range(4)] + [text]
    leaves += [node(kind, 24, (2, 3), (2, 32), bytes(24)) for kind in (10, 11)]
    leaves.append(node(13, 48, (2, 8, 3), (1, 8), bytes(52) + b"\1" + bytes(3 + 48)))
    for leaf in leaves:
        yield 2 * (node(4, 2) + leaf + node(6, 2) + text + leaf)


def machines():
    for groups in ("0::/a\n", "4:memory:/a/b\n3:cpu,cpuacct:/\n"):
        files = [
            "MemAvailable: 800 kB\n",
            groups,
            "9000\n",
            "400\n",
            "inactive_file 30\n",
            "7000\n",
        ]
        yield "\0".join([*files, "150000 100000\n"]).encode()


def changes():
    yield from (random.Random(seed).randbytes(1 + 4 * seed) for seed in range(5))


def order_logs():
    header = {"format": "headrace order log", "version": 1}
    batch = {"epoch": "e", "batch": 0, "number": 2**62, "positions": [1, 0], "keys": [-7, 3]}
    lines = [json.dumps(line) for line in (header, batch, {**batch, "batch": 1})]
    yield "\n".join([*lines, '{"epo', *lines]).encode()


def profiles():
    """Without their checksums, which the target adds."""
    header = {"format": "headrace cost profile", "version": 1, "dataset": "d", "batch_size": 2}
    header.update(step=0.01, keys=1, states=4)
    yield json.dumps(header).encode() + b"\n" + struct.pack("<q4I", -5, 0, *[0x50005000] * 3)


def sounds():
    forms = [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", None), ("AIFF", None), ("RF64", None)]
    for index, (kind, subtype) in enumerate([*forms, ("OGG", None)]):
        file = io.BytesIO()
        wave = np.sin(np.arange(300.0)).reshape(-1, 1 + index % 2) / 2
        soundfile.write(file, wave, 8000 + 3025 * (index % 2), subtype, format=kind)
        yield bytes([index, 16, 9, 3]) + file.getvalue()


def volumes():
    for index, dtype in enumerate(("u1", ">i2", "f4", "f8")):
        array = (np.arange(60) % 3).astype(dtype).reshape(3, 4, 5)
        kind = (nibabel.Nifti1Image, nibabel.Nifti2Image)[index % 2]
        file = io.BytesIO()
        np.save(file, np.asfortranarray(array[None]) if index % 2 else array)
        for content in (file.getvalue(), kind(array, np.eye(4)).to_bytes()):
            yield bytes([2, 5, 3, index]) + content
            yield bytes([0, 0, 0, index]) + gzip.compress(content, 0, mtime=0)


def shapes():
    yield bytes([9, 7, 0, 0]) + struct.pack("<6i", 3, 3, 40, 9, 20, 50)
    yield bytes([1, 2, 1, 0]) + struct.pack("<3I", 1, 2, 3)
    yield bytes([1, 2, 2, 0]) + b"123"


def listings():
    yield b'title\npath;label\n"a.jpg";1,5\nb.png;2\n'
    yield b"a.jpg\tcat\r\nb.jpg\tdog"
    yield b'{"path": "a.jpg", "text": "x"}\n{"path": "b.jpg", "text": 2}'
    runs = {"size": [2, 3], "counts": [1, 5]}
    objects = [
        {"id": 1, "image_id": 1, "category_id": 2, "bbox": [0, 1, 2, 1], "segmentation": shape}
        for shape in ([[0, 0, 2, 1.5, 1, 2]], runs, {**runs, "counts": "15"})
    ]
    images = [{"id": 1, "file_name": "a.jpg", "width": 3, "height": 2}]
    yield json.dumps({"images": images, "categories": [{"id": 2}], "annotations": objects}).encode()
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=form) as archive:
            for name in ("n" * 120 + ".jpg", "b.jpg"):
                archive.addfile(tarfile.TarInfo(name))
        yield file.getvalue()[:3072]


def frame(kind, numbers, rest=b""):
    body = struct.pack(f"<{len(numbers)}Q", *numbers) + rest
    return struct.pack("<4sHHQ", b"HDRC", 1, kind, len(body)) + body


def requests():
    for kind, name, end in itertools.product((1, 2), (b"free", b"strict"), (b"", b"x")):
        hello = frame(kind, [7, 1, 2, 3, 0], struct.pack("256x64s64s", name, b"job"))
        epochs = frame(3, [1, 0, 0, len(end), 5, 0]) + frame(3, [2, 0, 0, 0])
        yield hello + frame(4, [4, 0, 0, 0]) + epochs + frame(4, [6, 0, 9, 9]) + end


def replies():
    detached = struct.pack("<6B2xQq", 10, 1, 0, 1, 2, 32, 16, 4)
    pairs = [(pair, b"") for pair in records()] + [(detached * 2, bytes(32))]
    for (pair, tail), collation in itertools.product(pairs, range(3)):
        half = len(pair) // 2
        batch = frame(
            104,
            [1, 0, 0, 2, 2, 2, len(pair), len(tail), 3, 4, 3, 4, 0, half, half, half],
            pair + tail,
        )
        failure = frame(104, [1, 2, 0, 1, 1, 0, 3, 0, 5, 5], b"bad")
        welcome = struct.pack("<10Q", 1, 9, 2, 0, collation, 0, 0, 0, 0, 0)
        yield welcome + frame(105, [], b"wait") + batch + failure + frame(106, [1], b"no")


TARGETS = {
    "requests": requests,
    "replies": replies,
    "sound": sounds,
    "volume": volumes,
    "shape": shapes,
    "listing": listings,
    "profile": profiles,
    "image": images,
    "vouch": changes,
    "record": records,
    "machine": machines,
    "order_log": order_logs,
}

for target, make in TARGETS.items():
    folder = Path(sys.argv[1], f"fuzz_{target}")
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(make()):
        (folder / f"seed-{index}").write_bytes(seed)
