"""Learning-rate schedules."""

import math


def warmup_cosine(epoch: int, warmup_epochs: int, max_epochs: int, floor: float) -> float:
    """The share of the full rate in an epoch counted from 0.

    It rises linearly to 1 in the last warm-up epoch, then falls as a cosine to `floor` in the last epoch.
    """
    if epoch < warmup_epochs:
        return (epoch + 1) / warmup_epochs
    progress = min((epoch - warmup_epochs) / max(max_epochs - 1 - warmup_epochs, 1), 1)
    return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2
