"""HD95 in a full-size volume."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import surface_distance
import torch
from monai.metrics import compute_hausdorff_distance
from scipy import ndimage

from benchmarks.scans import tumour
from benchmarks.timing import Row, compare
from medshift.imaging.nifti import read_mask
from medshift.metrics import hd95

SHAPE, SPACING = (448, 448, 160), [0.8036, 0.8036, 1.1]


def measure(masks: Path | None) -> Iterator[Row]:
    """The tumours of the NIfTI files in a folder, or a synthetic one, against grown and shifted copies."""
    references = [_placed(read_mask(path)) for path in sorted(masks.glob("*.nii*"))] if masks else []
    source = f"{len(references)} real masks" if references else "1 mask"
    references = references or [tumour(SHAPE, 0.3, 0.05)]
    near = [np.roll(ndimage.binary_dilation(mask), 2, axis=1) for mask in references]
    yield from _compared(f"HD95, {source} in 448x448x160", [*zip(near, references, strict=True)])
    far = [mask | tumour(SHAPE, 0.85, 0.02) for mask in near]
    yield from _compared("The same with a far false positive", [*zip(far, references, strict=True)])


def _compared(work: str, pairs: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[Row]:
    def ours() -> list[float]:
        return [hd95(*pair, SPACING) for pair in pairs]

    def monai() -> list[float]:
        tensors = ([torch.from_numpy(mask)[None, None] for mask in pair] for pair in pairs)
        return [
            compute_hausdorff_distance(*pair, True, percentile=95, spacing=SPACING).item() for pair in tensors
        ]

    def deepmind() -> list[float]:
        found = (surface_distance.compute_surface_distances(*pair, SPACING) for pair in pairs)
        return [surface_distance.compute_robust_hausdorff(distances, 95) for distances in found]

    np.testing.assert_allclose(ours(), monai(), atol=1e-4)
    # It measures between voxels' corners and weights by area, so its figure is close and not equal.
    np.testing.assert_allclose(ours(), deepmind(), atol=2)
    yield compare(work, ours, monai, 5, 10)
    yield compare(work, ours, deepmind, 3, 2, "surface-distance")


def _placed(mask: np.ndarray) -> np.ndarray:
    tight, volume = mask[ndimage.find_objects(mask.view(np.uint8))[0]], np.zeros(SHAPE, bool)
    volume[tuple(slice(10, 10 + side) for side in tight.shape)] = tight
    return volume
