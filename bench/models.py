"""The models that the training benchmark trains."""

import itertools
from typing import Any

import torch
from torch import nn


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    layers: list[nn.Module] = []
    for given, step in ((inputs, stride), (outputs, 1)):
        layers += [
            nn.Conv3d(given, outputs, 3, step, 1, bias=False),
            nn.InstanceNorm3d(outputs, affine=True),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


class UNet3d(nn.Module):
    """Each level halves the sides, and has the next number of channels."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.first = _block(1, widths[0], 1)
        self.down = nn.ModuleList(_block(upper, lower, 2) for upper, lower in pairs)
        self.up = nn.ModuleList(
            nn.ConvTranspose3d(lower, upper, 2, 2) for upper, lower in pairs[::-1]
        )
        self.merge = nn.ModuleList(_block(2 * upper, upper, 1) for upper, _ in pairs[::-1])
        self.last = nn.Conv3d(widths[0], classes, 1)

    def forward(self, volumes: torch.Tensor) -> Any:
        levels = [self.first(volumes)]
        for block in self.down:
            levels.append(block(levels[-1]))
        result = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            result = merge(torch.cat([levels.pop(), up(result)], 1))
        return self.last(result)
