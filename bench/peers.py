"""The ImageNet recipe as the fastest other loaders run it, each with the same number of threads or
workers. torchvision's v2 is always there; the others take part if they are installed."""

import argparse
import contextlib
import importlib.util
import json
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import data

from .contest import Opener
from .loaders import TORCH, BenchError, Epoch, epoch_of, make_loader
from .photos import BATCH_SIZE, DEVIATION, MEAN, SIDE, WORKERS


class _TensorPhotos(data.Dataset[Any]):
    """As torchvision's guide to speed has it: tensors of bytes until the end."""

    def __init__(self, paths: list[str]) -> None:
        from torchvision.transforms import v2

        self.paths = paths
        geometry = [v2.RandomResizedCrop(SIDE, antialias=True), v2.RandomHorizontalFlip()]
        ending = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, DEVIATION, True)]
        self.transform = v2.Compose(geometry + ending)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, key: int) -> tuple[torch.Tensor, int]:
        from torchvision import io

        return self.transform(io.decode_image(self.paths[key], io.ImageReadMode.RGB)), key


def _torchvision(paths: list[str], _: object) -> Epoch:
    return epoch_of(make_loader(TORCH, _TensorPhotos(paths), BATCH_SIZE, WORKERS))


def _spdl(paths: list[str], _: object) -> Epoch:
    """FFmpeg crops, resizes and flips each photo before it converts the colours."""
    from spdl import io, pipeline

    scale = 1 / 255 / torch.tensor(DEVIATION).view(3, 1, 1)
    offset = -(torch.tensor(MEAN) / torch.tensor(DEVIATION)).view(3, 1, 1)

    def decode(key: int) -> tuple[Any, int]:
        packets = io.demux_image(paths[key])
        crop = [packets.width, packets.height]
        for _ in range(10):
            area, ratio = random.uniform(0.08, 1) * crop[0] * crop[1], 0.75 ** random.uniform(-1, 1)
            sides = [round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)]
            if 1 < sides[0] <= crop[0] and 1 < sides[1] <= crop[1]:
                crop = sides + [random.randint(0, crop[axis] - sides[axis]) for axis in (0, 1)]
                break
        flip = "hflip," * random.getrandbits(1)
        steps = f"crop={':'.join(map(str, crop))},scale={SIDE}:{SIDE}:flags=bilinear,{flip}"
        return io.decode_packets(packets, f"{steps}format=pix_fmts=rgb24"), key

    def collate(samples: list[tuple[Any, int]]) -> tuple[torch.Tensor, list[int]]:
        pixels = io.to_torch(io.convert_frames([frames for frames, _ in samples]))
        images = torch.empty(len(samples), 3, SIDE, SIDE)
        images.copy_(pixels.permute(0, 3, 1, 2)).mul_(scale).add_(offset)
        return images, [key for _, key in samples]

    def epoch() -> Iterator[tuple[list[int], Any]]:
        keys = random.sample(range(len(paths)), len(paths))
        builder = pipeline.PipelineBuilder().add_source(keys).pipe(decode, concurrency=WORKERS)
        running = builder.aggregate(BATCH_SIZE).pipe(collate).add_sink(2).build(num_threads=WORKERS)
        with running.auto_stop():
            yield from ((keys, images) for images, keys in running.get_iterator())

    decode(0)  # it loads FFmpeg only now
    return epoch


def _program(paths: list[str], command: list[str], stack: contextlib.ExitStack) -> Epoch:
    errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
    )
    stack.enter_context(child)
    stack.callback(child.kill)  # forked workers keep its input open

    def ask(request: object) -> Any:
        assert child.stdout
        print(json.dumps(request), file=child.stdin, flush=True)
        if answer := child.stdout.readline():
            return json.loads(answer)
        errors.seek(0)
        raise BenchError(f"{shlex.join(command)} has failed: {errors.read()[-500:].strip()}")

    ask([paths, BATCH_SIZE, WORKERS, SIDE, MEAN, DEVIATION])
    return lambda: ((keys, None) for keys in iter(partial(ask, "a batch"), []))


def _command(python: str, program: str, *arguments: str) -> list[str]:
    return [python, "-I", str(Path(__file__).with_name(program)), *arguments]


def earlier_release(paths: list[str], folder: Path, stack: contextlib.ExitStack) -> Epoch:
    arguments = str(folder.resolve()), "headrace", "headrace"
    return _program(paths, _command(sys.executable, "elsewhere.py", *arguments), stack)


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def find(paths: list[str], options: argparse.Namespace) -> tuple[dict[str, Opener], dict[str, str]]:
    """The peers that can run, and for each other one the reason."""
    found: dict[str, Opener] = {"torchvision v2": partial(_torchvision, paths)}
    missing = {}
    if options.pillow_simd:
        arguments = str(options.pillow_simd.resolve()), "torch.utils.data", "PIL"
        command = _command(sys.executable, "elsewhere.py", *arguments)
        found["torch, Pillow-SIMD"] = partial(_program, paths, command)
    else:
        missing["Pillow-SIMD"] = "see --pillow-simd"
    if options.dali_python or is_installed("nvidia.dali"):
        command = _command(options.dali_python or sys.executable, "dali.py")
        found["DALI"] = partial(_program, paths, command)
    else:
        missing["DALI"] = "not installed; see --dali-python"
    try:
        _spdl(paths, None)
        found["SPDL"] = partial(_spdl, paths)
    except (ImportError, RuntimeError) as error:
        missing["SPDL"] = f"it needs the package spdl, and FFmpeg's libraries ({error!s:.60})"
    return found, missing
