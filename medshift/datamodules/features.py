"""What a frozen backbone makes of each cached image, computed once for all arms, folds and seeds."""

from collections.abc import Sequence

import numpy as np
import torch
import xxhash

from medshift.errors import InputError
from medshift.files import digest
from medshift.imaging.cache import ArrayCache, require_space

_BATCH = 16


def feature_keys(stage: torch.nn.Module, image_keys: Sequence[str]) -> list[str]:
    """They cover the stage's layers and its weights as they are now."""
    weights = xxhash.xxh3_128(repr(stage).encode())
    for tensor in [*stage.parameters(), *stage.buffers()]:
        weights.update(tensor.detach().float().cpu().contiguous().numpy().tobytes())
    return [digest("features", weights.hexdigest(), key) for key in image_keys]


def feature_bytes(stage: torch.nn.Module, shape: Sequence[int]) -> int:
    return _features(stage, np.zeros((1, *shape), np.uint8)).nbytes


def cache_features(stage: torch.nn.Module, image_keys: Sequence[str], cache: ArrayCache) -> list[str]:
    """Compute what the cache lacks, on the stage's device, and return each image's key."""
    keys = feature_keys(stage, image_keys)
    if missing := [pair for pair in zip(image_keys, keys, strict=True) if pair[1] not in cache]:
        require_space(cache.folder, len(missing) * feature_bytes(stage, cache[image_keys[0]].shape))
    for start in range(0, len(missing), _BATCH):
        images, targets = zip(*missing[start : start + _BATCH], strict=True)
        for key, features in zip(
            targets, _features(stage, np.stack([cache[k] for k in images])), strict=True
        ):
            cache[key] = np.ascontiguousarray(features)
    return keys


def _features(stage: torch.nn.Module, images: np.ndarray) -> np.ndarray:
    """In full precision, so that they do not depend on which run came first; stored as float16."""
    weight = next(stage.parameters())
    with torch.no_grad(), torch.autocast(weight.device.type, enabled=False):
        features = stage.eval()(torch.from_numpy(images).to(weight) / 255).half()
    if not features.isfinite().all():
        raise InputError("The backbone's features overflow float16. Set model.network.frozen to false.")
    return features.cpu().numpy()
