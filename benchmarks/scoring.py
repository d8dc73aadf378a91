"""HD95 in a full-size volume."""

from collections.abc import Iterator

import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance

from benchmarks.scans import tumour
from benchmarks.timing import compare
from medshift.metrics import hd95

SHAPE, SPACING = (448, 448, 160), [0.8036, 0.8036, 1.1]


def measure(far_false_positive: bool) -> Iterator[dict[str, str]]:
    reference, prediction = tumour(SHAPE, 0.3, 0.05), tumour(SHAPE, 0.31, 0.055)
    if far_false_positive:
        prediction |= tumour(SHAPE, 0.85, 0.02)
    pair = [torch.from_numpy(mask)[None, None] for mask in (prediction, reference)]

    def ours() -> float:
        return hd95(prediction, reference, SPACING)

    def monai() -> float:
        return compute_hausdorff_distance(
            *pair, include_background=True, percentile=95, spacing=SPACING
        ).item()

    np.testing.assert_allclose(ours(), monai(), atol=1e-4)
    yield compare(f"HD95, 448x448x160{', far false positive' * far_false_positive}", ours, monai, 7)
