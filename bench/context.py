"""What each suite is given."""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import photos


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
