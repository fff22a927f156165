"""Turning deferral on and off, in a worker."""

import functools
from collections.abc import Callable

from headrace._deferred import pillow, switch, transforms, work
from headrace._startup.headrace_imports import after_import


@functools.cache
def _install() -> None:
    pillow.install()
    after_import("torchvision.transforms", transforms.install)
    after_import("torchvision.transforms.v2", transforms.install_v2)


def defer_images(wanted: bool, on_distrust: Callable[[str], None]) -> None:
    """A Ray actor may go on to serve a loader that does not want it."""
    switch.is_wanted, switch.on_distrust = wanted, on_distrust
    if wanted:
        _install()


def count_images(count: Callable[[str], None]) -> None:
    work.count = count
