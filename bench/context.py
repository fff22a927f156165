"""What each suite is given."""

import argparse
import functools
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import headrace

from . import photos

_MUCH_STOLEN = 0.02


def describe_machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "headrace": headrace.__version__,
    }


def describe_theft(share: float) -> str:
    """A guest whose host is busy wakes late, which shows as idleness."""
    return f"The host gave {share:.0%} of the CPU time to other guests." * (share >= _MUCH_STOLEN)


@dataclass
class Context:
    options: argparse.Namespace
    scratch: Path
    announce: Callable[[str], None]

    @property
    def seed(self) -> int:
        return int(self.options.seed % 2**63)

    @functools.cached_property
    def photos(self) -> list[str]:
        photos.require_torchvision()
        folder = self.options.images
        self.announce("making photos" if folder is None else "checking the photos")
        paths = photos.make_photos(self.scratch) if folder is None else photos.find_photos(folder)
        photos.check_photos(paths)
        return paths

    @property
    def photos_used(self) -> str:
        return f"{len(self.photos)} {'photos' if self.options.images else 'made-up photos'}"
