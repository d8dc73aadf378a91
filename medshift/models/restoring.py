"""From a network's output on the working grid to a mask on the scan's own."""

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy import ndimage
from torch.nn import functional

from medshift.imaging.volumes import Source

_SLICES_AT_ONCE = 32  # each voxel's position takes 12 bytes
_LOWEST_PEAK = 4.0  # in logits


def restored_mask(margin: torch.Tensor, source: Source) -> np.ndarray:
    """Where the margin is above 0 on the source's grid. A GPU samples it all sooner than it could send it."""
    return sampled_mask(margin, source) if margin.is_cuda else source.positive(margin.cpu().numpy())


def surest_parts(margin: torch.Tensor) -> torch.Tensor:
    """A margin that is positive only in the connected parts whose peak is at least half of the highest.

    False finds are often larger than a small tumour, but seldom as sure. A weak peak is raised first.
    """
    raised = (margin + (_LOWEST_PEAK - margin.max()).clamp(min=0)).cpu().numpy()
    parts, _ = ndimage.label(raised > 0, np.ones((3, 3, 3)))
    kept = np.isin(parts, np.unique(parts[raised >= raised.max() / 2]))
    return torch.from_numpy(np.where(kept, raised, -abs(raised))).to(margin)


def sampled_mask(margin: torch.Tensor, source: Source) -> np.ndarray:
    size = np.array(margin.shape)
    # grid_sample's positions run from -1 to 1, last axis first.
    to_unit = from_matvec(np.diag(2 / size), 1 / size - 1) @ source.grid.indices_in(source.working)
    *steps, start = torch.from_numpy(to_unit[[2, 1, 0]].T).to(margin)
    # Sums, since autocast or TF32 would round a matrix product.
    x, y, z = (
        torch.arange(side, device=margin.device)[:, None] * step
        for side, step in zip(source.grid.shape, steps, strict=True)
    )
    plane = start + y[:, None] + x
    slabs = [
        functional.grid_sample(
            margin[None, None], part[None, :, None, None] + plane, "bilinear", "border", False
        )
        > 0
        for part in z.split(_SLICES_AT_ONCE)
    ]
    mask = torch.empty(source.grid.shape[::-1], dtype=torch.bool, pin_memory=margin.is_cuda)
    return mask.copy_(torch.cat(slabs, dim=2)[0, 0]).numpy().T
