"""headrace.ops.VolumePipeline."""

from __future__ import annotations

import functools
import io
import weakref
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from headrace import _core
from headrace._formats.place import FilePath, Place, place_of
from headrace._ops.routine import Pipeline, Store, Work, run_or_raise

# For where each mask's foreground is, and where each compressed file can be entered.
_INDEX_BYTES = 512 << 20


_stores: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()


def _shared_store() -> Store:
    """What it holds depends on the files alone, and only saves time."""
    try:
        return _stores.get(0) or _stores.setdefault(0, Store(_INDEX_BYTES))
    except OSError:
        return Store(0)


def _place_of(volume: object, keep: list[Any]) -> Place:
    """An array is read where it lies, as the body of a .npy file."""
    if isinstance(volume, torch.Tensor):
        volume = volume.detach().cpu().numpy()
    if not isinstance(volume, np.ndarray):
        return place_of(volume)
    array = volume if volume.flags.forc else np.ascontiguousarray(volume)
    keep.append(array)
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(head, np.lib.format.header_data_from_array_1_0(array))
    return Place(
        "the array", head=head.getvalue(), body_address=array.ctypes.data, body_size=array.nbytes
    )


@dataclass(frozen=True)
class VolumePipeline(Pipeline):
    """Cuts a training patch out of a volume and its mask, and reads only what that needs.

    `pipeline(image, mask)` gives floats of shape (channels, *crop) and uint8 of shape (1, *crop);
    without a mask it gives the first alone. Each may be a .npy or NIfTI file, its bytes, or an
    array. Random numbers come from torch's generator.

    Args:
        crop: The patch's sides, or None for the whole volume. A smaller volume is padded with 0.
        foreground: The probability that the patch is centred on a voxel of one of the mask's
            classes, each as likely as another, and not placed anywhere.
        flip: The probability of a flip, for each axis.
        brightness: The probability of multiplying the image by a factor from `brightness_range`.
        noise: The probability of adding Gaussian noise, with a deviation of up to `noise_std`.
        dtype: The image's: torch.float32 or torch.float16.
    """

    crop: int | tuple[int, int, int] | None = None
    _: KW_ONLY
    foreground: float = 0
    flip: float = 0
    brightness: float = 0
    brightness_range: tuple[float, float] = (0.7, 1.3)
    noise: float = 0
    noise_std: float = 0.1
    dtype: torch.dtype = torch.float32

    _extensions = (".npy", ".nii", ".nii.gz")

    def __post_init__(self) -> None:
        if self.dtype not in (torch.float32, torch.float16):
            raise ValueError(f"dtype should be torch.float32 or torch.float16, not {self.dtype}")
        if self.foreground and self.crop is None:
            raise ValueError("foreground needs a crop")
        if np.shape(0 if self.crop is None else self.crop) not in ((), (3,)):
            raise ValueError(f"crop should be one side or three, but got {self.crop!r}")
        vars(self)["_store"] = _shared_store()
        self._check_arguments()

    @functools.cached_property
    def _compiled(self) -> Work:
        sides = np.broadcast_to(0 if self.crop is None else self.crop, 3).tolist()
        recipe = _core.VolumeRecipe(
            sides=tuple(side if self.crop is None else side or -1 for side in sides),
            foreground=self.foreground,
            flip=self.flip,
            brighten=self.brightness,
            add_noise=self.noise,
            gain=tuple(self.brightness_range),
            noise=self.noise_std,
            halves=self.dtype is torch.float16,
        )
        names = {
            "read": True,
            "foreground-balanced crop" if self.foreground else "crop": self.crop is not None,
            "flip": self.flip,
            "brightness": self.brightness,
            "noise": self.noise,
            "cast": True,
        }
        routine = _core.volume_routine(recipe, vars(self)["_store"].file)
        return Work(routine, recipe, tuple(name for name, used in names.items() if used))

    def _work(self) -> Work:
        return self._compiled

    def __call__(self, image: FilePath | bytes | Any, mask: FilePath | bytes | Any = None) -> Any:
        arrays: list[Any] = []
        place = _place_of(image, arrays)
        if mask is None:
            return self._load(place)
        second = _place_of(mask, arrays)
        if second.path is None and not second.head:
            raise ValueError("the mask is empty")
        return run_or_raise(self._work().routine, place, mask=second)
