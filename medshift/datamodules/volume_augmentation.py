"""Random changes to 3D patches, made to each training batch on its device."""

import functools
import math

import torch
from torch import nn
from torch.nn import functional

from medshift.errors import require

_BIAS_KNOTS, _ELASTIC_KNOTS = 3, 5  # along each side of a patch
_TEXTURE_VOXELS = 6  # between knots
_FAINTER = 0.3  # of `tumour_contrast`: a faint tumour is the one that gets missed
_AIR = 0.6  # below this share of a patch's mean
_INCOMPLETE = 0.25  # the share of patches that may lose a sequence


class VolumeAugmentation(nn.Module):
    """Maps inputs `(B, channels, R, A, S)` and a mask `(B, 1, R, A, S)` to changed ones.

    Geometry changes within axial slices, which are often thick, and suits voxels that are square in them.
    Each setting is the largest change, and 0 switches it off. Zoom, gamma, brightness and bias are on a log
    scale, so 0.2 means from exp(-0.2) to exp(0.2).

    Args:
        flip: Mirror along each axis, half of the time.
        degrees: Rotation.
        zoom: Magnification. Each axis is stretched by up to a third as much again.
        elastic: Smooth displacement, as a share of half the patch's side.
        slide: Displacement along S, as a share of the patch's depth. Slices wrap around.
        transplant: The share of patches that get a copy of their tumour, at full or half size, anywhere in
            tissue. A few dozen tumours would otherwise teach the network where not to look.
        tumour_contrast: The tumour is made up to 0.7 of this share brighter, or 1.3 of it darker.
        tumour_texture: The share by which it is mottled, in half of the patches.
        gamma: The power to which intensities are raised. It pivots on 1, which is tissue's median.
        brightness: A factor on the whole patch.
        bias: A factor that varies smoothly over the patch, as a coil's sensitivity does.
        noise: The standard deviation of Gaussian noise.
        per_channel: Draw the changes of intensity for each channel. False suits contrast phases.
        stand_in: The channel, counted from 0, that the cohort repeats where a sequence is missing. In a
            quarter of the patches, each other channel then has an even chance of becoming a copy of it.
    """

    def __init__(
        self,
        flip: bool = True,
        degrees: float = 23.0,
        zoom: float = 0.28,
        elastic: float = 0.08,
        slide: float = 0.25,
        transplant: float = 0.5,
        tumour_contrast: float = 0.2,
        tumour_texture: float = 0.8,
        gamma: float = 0.3,
        brightness: float = 0.15,
        bias: float = 0.2,
        noise: float = 0.05,
        per_channel: bool = True,
        stand_in: int | None = None,
    ) -> None:
        super().__init__()
        self.flip, self.degrees, self.zoom, self.elastic = flip, degrees, zoom, elastic
        self.slide, self.transplant = slide, transplant
        self.tumour_contrast, self.tumour_texture = tumour_contrast, tumour_texture
        self.gamma, self.brightness, self.bias, self.noise = gamma, brightness, bias, noise
        self.per_channel, self.stand_in = per_channel, stand_in
        limits = dict.fromkeys(
            ["zoom", "elastic", "tumour_texture", "gamma", "brightness", "bias", "noise"], 1.0
        )
        limits |= {"degrees": 180, "slide": 0.5, "transplant": 1, "tumour_contrast": 0.75}
        rules = {
            f"{name} must be from 0 to {top:g}": 0 <= vars(self)[name] <= top for name, top in limits.items()
        }
        require("data.augmentation", rules)

    def forward(self, inputs: torch.Tensor, target: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        images, masks = [], []
        # As stacks of slices, `(channels, S, R, A)`, which a CPU warps ten times as fast as volumes.
        for patch in zip(inputs.movedim(-1, 2), target.to(inputs.dtype).movedim(-1, 2), strict=True):
            image, tumour = self._moved(*patch)
            if torch.rand(()) < self.transplant:
                _transplant(image, tumour)
            images.append(self._with_missing(self._shaded(image, tumour)))
            masks.append((tumour > 0.5).to(target.dtype))
        return torch.stack(images).movedim(2, -1), torch.stack(masks).movedim(2, -1).contiguous()

    def _moved(self, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        turn, zoom, stretch_a, stretch_r, slide, *flips = _uniform(8).tolist()
        signs = [-1 if self.flip and flip < 0 else 1 for flip in flips]
        along_a = signs[0] * math.exp(self.zoom * (zoom + stretch_a / 3))
        along_r = signs[1] * math.exp(self.zoom * (zoom + stretch_r / 3))
        cos, sin = math.cos(angle := math.radians(self.degrees * turn)), math.sin(angle)
        size = image.shape[2:]
        aspect = size[0] / size[1]  # a slice spans -1 to 1 on both axes
        warp = [[cos * along_a, -sin * aspect * along_r, 0], [sin / aspect * along_a, cos * along_r, 0]]
        grid = functional.affine_grid(torch.tensor([warp]), [1, 1, *size], align_corners=False)
        knots = self.elastic * _uniform(1, 2, _ELASTIC_KNOTS, _ELASTIC_KNOTS)
        grid += functional.interpolate(knots, size, mode="bicubic", align_corners=True).movedim(1, -1)
        grid = grid.to(image, non_blocking=True)
        moved = [
            functional.grid_sample(part, grid.expand(len(part), -1, -1, -1), "bilinear", "reflection", False)
            for part in (image, mask)
        ]
        order = torch.arange(depth := image.shape[1]).roll(round(self.slide * slide * depth))
        order = (order.flip(0) if signs[2] < 0 else order).to(image.device, non_blocking=True)
        return [part.index_select(1, order) for part in moved]

    def _shaded(self, image: torch.Tensor, tumour: torch.Tensor) -> torch.Tensor:
        channels, shape = len(image) if self.per_channel else 1, image.shape[1:]
        contrast, texture, gamma, brightness, noise = _uniform(5, channels, 1, 1, 1)
        change = (self.tumour_contrast * (contrast - _FAINTER)).to(image, non_blocking=True)
        if self.tumour_texture and _uniform() > 0:
            knots = _uniform(channels, *(side // _TEXTURE_VOXELS + 2 for side in shape))
            change = _field(self.tumour_texture * texture * knots, image).add_(change)
        image.addcmul_(image * tumour, change)
        if self.gamma:  # quicker than `pow`, and it keeps a negative value's sign
            power = (self.gamma * gamma).exp().to(image, non_blocking=True)
            image = image.abs().clamp_(min=1e-6).log_().mul_(power).exp_().copysign_(image)
        gains = self.brightness * brightness + self.bias * _uniform(channels, *[_BIAS_KNOTS] * 3)
        image *= _field(gains.exp(), image)
        if self.noise:
            image.addcmul_(torch.randn_like(image), (self.noise * noise).to(image, non_blocking=True))
        return image

    def _with_missing(self, image: torch.Tensor) -> torch.Tensor:
        if self.stand_in is None:
            return image
        require(
            "data.augmentation",
            {f"stand_in must be from 0 to {len(image) - 1}": 0 <= self.stand_in < len(image)},
        )
        if torch.rand(()) < _INCOMPLETE:
            for channel in (_uniform(len(image)) > 0).nonzero()[:, 0].tolist():
                image[channel] = image[self.stand_in]
        return image


def _transplant(image: torch.Tensor, tumour: torch.Tensor) -> None:
    step, copy = 1 if _uniform() > 0 else 2, image.new_zeros(len(image) + 1, *image.shape[1:])
    shrunk = torch.cat([part[:, ::step, ::step, ::step] for part in (image, tumour)])
    copy[tuple(map(slice, shrunk.shape))] = shrunk
    copy = copy.roll([int(torch.randint(side, ())) for side in image.shape[1:]], (1, 2, 3))
    level = image.mean(0, keepdim=True)
    share = copy[-1:] * (level > _AIR * level.mean())
    image.lerp_(copy[:-1], share)
    tumour.lerp_(tumour.new_ones(()), share)


def _uniform(*shape: int) -> torch.Tensor:
    return 2 * torch.rand(shape) - 1


def _field(knots: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Trilinear interpolation to `like`'s size, an axis at a time, which is far quicker than all at once."""
    field = knots.to(like, non_blocking=True)
    for size in like.shape[1:]:
        field = torch.tensordot(field, _linear_weights(field.shape[1], size, like.device), ([1], [0]))
    return field


@functools.cache
def _linear_weights(knots: int, size: int, device: torch.device) -> torch.Tensor:
    return functional.interpolate(torch.eye(knots)[None], size, mode="linear", align_corners=True)[0].to(
        device
    )
