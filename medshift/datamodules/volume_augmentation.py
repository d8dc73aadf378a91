"""Random changes to 3D patches, made to each training batch on its device."""

import math

import torch
from torch import nn
from torch.nn import functional

from medshift.errors import require


class VolumeAugmentation(nn.Module):
    """Maps inputs `(B, channels, R, A, S)` and a mask `(B, 1, R, A, S)` to changed ones.

    Geometry changes within axial slices, which are often thick, and suits voxels that are square in them.
    Each setting is the largest change, and 0 switches it off. Factors are drawn evenly on a log scale, so
    0.2 means from exp(-0.2) to exp(0.2).

    Args:
        flip: Mirror along each axis, half of the time.
        degrees: Rotation.
        zoom: Magnification. Each axis is stretched by up to a third as much again.
        gamma: The power to which intensities are raised. It pivots on 1, which is tissue's median.
        brightness: A factor on the whole patch.
        bias: A factor that varies smoothly along each axis, as a coil's sensitivity does.
        noise: The standard deviation of Gaussian noise.
        per_channel: Draw gamma, brightness and bias for each channel. False suits contrast phases.
    """

    def __init__(
        self,
        flip: bool = True,
        degrees: float = 23.0,
        zoom: float = 0.2,
        gamma: float = 0.3,
        brightness: float = 0.15,
        bias: float = 0.12,
        noise: float = 0.05,
        per_channel: bool = True,
    ) -> None:
        super().__init__()
        factors = {"zoom": zoom, "gamma": gamma, "brightness": brightness, "bias": bias, "noise": noise}
        rules = {f"{name} must be from 0 to 1": 0 <= value <= 1 for name, value in factors.items()}
        require("data.augmentation", rules | {"degrees must be from 0 to 180": 0 <= degrees <= 180})
        self.flip, self.degrees, self.zoom = flip, degrees, zoom
        self.gamma, self.brightness, self.bias, self.noise = gamma, brightness, bias, noise
        self.per_channel = per_channel

    def forward(self, inputs: torch.Tensor, target: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        images, masks = zip(*map(self._moved, inputs, target), strict=True)
        return torch.stack([*map(self._shaded, images)]), torch.stack(masks)

    def _moved(self, image: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        turn, zoom, stretch_a, stretch_r, *flips = _uniform(7).tolist()
        signs = [-1 if self.flip and flip < 0 else 1 for flip in flips]
        along_a = signs[0] * math.exp(self.zoom * (zoom + stretch_a / 3))
        along_r = signs[1] * math.exp(self.zoom * (zoom + stretch_r / 3))
        cos, sin = math.cos(angle := math.radians(self.degrees * turn)), math.sin(angle)
        aspect = image.shape[1] / image.shape[2]  # a slice spans -1 to 1 on both axes
        warp = [[cos * along_a, -sin * aspect * along_r, 0], [sin / aspect * along_a, cos * along_r, 0]]
        grid = functional.affine_grid(_sent(torch.tensor([warp]), image), [1, 1, *image.shape[1:3]], False)
        image, share = (_sampled(part, grid, signs[2] < 0) for part in (image, mask.to(image.dtype)))
        return image, (share > 0.5).to(mask.dtype)

    def _shaded(self, image: torch.Tensor) -> torch.Tensor:
        draws = _sent(_uniform(12, len(image) if self.per_channel else 1, 1, 1, 1), image)
        if self.gamma:
            image = (
                image.abs()
                .clamp_(min=1e-6)
                .log_()
                .mul_((self.gamma * draws[0]).exp())
                .exp_()
                .copysign_(image)
            )
        # A product of three profiles costs two passes over the patch, and an interpolated field ten.
        r, a, s = (
            functional.interpolate(
                self.bias * knots.flatten(1).T[None], size, mode="linear", align_corners=True
            )[0].exp()
            for knots, size in zip(draws[3:].split(3), image.shape[1:], strict=True)
        )
        image *= (self.brightness * draws[1]).exp() * r[:, :, None, None] * a[:, None, :, None]
        image *= s[:, None, None]
        return image.addcmul_(torch.randn_like(image), self.noise * draws[2]) if self.noise else image


def _uniform(*shape: int) -> torch.Tensor:
    return 2 * torch.rand(shape) - 1


def _sent(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return values.to(like, non_blocking=True)


def _sampled(volume: torch.Tensor, grid: torch.Tensor, upside_down: bool) -> torch.Tensor:
    """Every slice through one 2D grid, which a CPU samples ten times as fast as a 3D one."""
    slices, grids = volume.movedim(-1, 1), grid.expand(len(volume), -1, -1, -1)
    sampled = functional.grid_sample(slices, grids, "bilinear", "reflection", align_corners=False)
    return (sampled.flip(1) if upside_down else sampled).movedim(1, -1)
