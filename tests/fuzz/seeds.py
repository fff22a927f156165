"""Writes each fuzz target's first inputs into FOLDER/TARGET."""

import io
import itertools
import json
import random
import struct
import sys
from pathlib import Path

from PIL import Image


def images():
    rng = random.Random(0)
    picture = Image.frombytes("RGB", (37, 21), rng.randbytes(37 * 21 * 3))
    jpeg = [{"subsampling": s, "progressive": p} for s in range(3) for p in (False, True)]
    forms = [("RGB", "JPEG", options) for options in (*jpeg, {"restart_marker_rows": 1})]
    forms += [(mode, "JPEG", {}) for mode in ("L", "CMYK")]
    forms += [(mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
    recipes = [
        [byte for kind in range(first, first + 4) for byte in (kind, 15, 17, 2)]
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


TARGETS = {
    "profile": profiles,
    "image": images,
    "record": records,
    "machine": machines,
    "order_log": order_logs,
}

for target, make in TARGETS.items():
    folder = Path(sys.argv[1], f"fuzz_{target}")
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(make()):
        (folder / f"seed-{index}").write_bytes(seed)
