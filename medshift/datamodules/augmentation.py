"""Flips and mild affine warps: drawn with each sample, and applied to the batch on its device."""

import math
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import Dataset

_DEGREES, _ZOOM, _SHIFT = 10, 0.1, 0.05


@dataclass
class Warped(Dataset):
    """Adds `warp`, one for all of a case's views. It never flips left and right, where the chest wall is."""

    samples: Dataset
    aspect: float  # height over width
    seed: int

    def __len__(self) -> int:
        assert isinstance(self.samples, Sized)
        return len(self.samples)

    def __getitem__(self, key: tuple[int, int] | int) -> dict[str, Any]:
        generator = np.random.default_rng([self.seed, *np.atleast_1d(key)])
        turn, zoom, right, down, flip = generator.uniform(-1, 1, 5)
        angle, scale = math.radians(turn * _DEGREES), 1 + zoom * _ZOOM
        cos, sin, upright = scale * math.cos(angle), scale * math.sin(angle), math.copysign(1, flip)
        # The image spans -1 to 1 on both axes, so a rotation needs its aspect ratio.
        warp = [
            [cos, -sin * self.aspect * upright, 2 * right * _SHIFT],
            [sin / self.aspect, cos * upright, 2 * down * _SHIFT],
        ]
        return {**self.samples[key], "warp": np.array(warp, np.float32)}


def apply_warps(inputs: torch.Tensor, warps: torch.Tensor) -> torch.Tensor:
    grid = functional.affine_grid(warps.to(inputs.dtype), list(inputs.shape), align_corners=False)
    return functional.grid_sample(inputs, grid, align_corners=False)
