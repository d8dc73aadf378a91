"""Instance norm and PReLU on a channels-last tensor. On a CPU they are one step, of two passes each way.

Its kernels see a tensor as (sample and depth, height, width and channel), so that their inner loop is long
and contiguous. A slab is summed by one thread, so results do not depend on how many there are.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch.nn import functional

CHANNELS_LAST = torch.channels_last_3d
Index = tuple[Any, ...]


def norm_prelu(
    x: torch.Tensor, slope: torch.Tensor, groups: int, eps: float, count: int, outside: Sequence[Index] = ()
) -> torch.Tensor:
    """`prelu(group_norm(x, groups), slope)` for `(batch, channels, D, H, W)`. A GPU takes one sample.

    It may overwrite `x`. The places in `outside` are padding, which counts for nothing and comes out as 0.
    `count` is the number of other values in a group.
    """
    if count == 1:
        raise ValueError("Instance norm needs more than one voxel.")
    if x.is_cuda:
        return functional.prelu(_normalised(x, groups, eps, count, outside), slope)
    return _NormPrelu.apply(x, slope, eps, (groups, outside, count), not torch.is_grad_enabled())


def _normalised(
    x: torch.Tensor, groups: int, eps: float, count: int, outside: Sequence[Index]
) -> torch.Tensor:
    """PyTorch's instance norm gives a channel one block of threads, which leaves most of a GPU idle."""
    if groups == x.shape[1] and not outside:
        return functional.batch_norm(
            x.contiguous(memory_format=CHANNELS_LAST), None, None, training=True, eps=eps
        )

    def mean(values: torch.Tensor) -> torch.Tensor:
        by_group = values.sum((2, 3, 4), dtype=torch.float32).view(groups, -1).sum(1) / count
        return by_group.repeat_interleave(x.shape[1] // groups).view(-1, 1, 1, 1)

    inside = _clear(torch.ones_like(x), outside)
    centered = (x - mean(x * inside)) * inside
    return centered * (mean(centered * centered) + eps).rsqrt()


class _NormPrelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, slope: torch.Tensor, eps: float, layout: tuple, in_place: bool
    ) -> torch.Tensor:
        groups, outside, count = ctx.layout = layout
        _share_threads()
        x = x.detach().contiguous(memory_format=CHANNELS_LAST)
        _clear(x, outside)
        mean, square = _summed(_sum_powers, [_slabs(x)], 2, x, groups) / count
        scale = 1 / np.sqrt(np.maximum(square - mean**2, 0) + eps)
        ctx.line = _by_column([mean, scale], x)
        ctx.save_for_backward(x, slope)
        result = x if in_place else torch.empty_like(x)
        _activate(_slabs(x), ctx.line, np.float32(slope.item()), None if in_place else _slabs(result))
        return _clear(result, outside)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, slope), (groups, outside, count) = ctx.saved_tensors, ctx.layout
        upstream = _clear(upstream.contiguous(memory_format=CHANNELS_LAST), outside)
        known = _slabs(x), ctx.line, np.float32(slope.item()), _slabs(upstream)
        sums = _summed(_sum_gradients, known, 3, x, groups)
        gradient = torch.empty_like(x)
        _differentiate(*known, _by_column(sums[:2] / count, x), _slabs(gradient))
        return _clear(gradient, outside), torch.full_like(slope, sums[2].sum()), None, None, None


def _share_threads() -> None:
    """Use as many as PyTorch does. Starting numba's can reset that number."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def _clear(x: torch.Tensor, places: Sequence[Index]) -> torch.Tensor:
    for place in places:
        x[place].zero_()
    return x


def _slabs(x: torch.Tensor) -> np.ndarray:
    """A view of the same memory. NumPy has no bfloat16, so that comes as its bits."""
    x = x.permute(0, 2, 3, 4, 1).view(-1, x.shape[3], x.shape[4] * x.shape[1])
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def _summed(kernel: Any, arguments: Sequence[Any], kinds: int, x: torch.Tensor, groups: int) -> np.ndarray:
    """A kernel's sums as (kinds, batch, groups). It adds up only the height in float32."""
    batch, _, depth, _, width = x.shape
    sums = np.zeros((kinds, batch * depth, width * x.shape[1]), np.float32)
    kernel(*arguments, sums)
    by_column = sums.reshape(kinds, batch, depth, -1).sum(axis=2, dtype=np.float64)
    return by_column.reshape(kinds, batch, width, groups, -1).sum(axis=(2, 4))


def _by_column(values: Any, x: torch.Tensor) -> np.ndarray:
    """(kinds, batch, groups) to (kinds, batch, columns)."""
    values = np.asarray(values, np.float32)
    return np.tile(values.repeat(x.shape[1] // values.shape[2], axis=2), x.shape[4])


def _widened(value: Any) -> Any:
    """A stored value as float32."""


def _narrowed(value: Any, like: np.ndarray) -> Any:
    """A float32 as `like` stores it."""


@overload(_widened, strict=False)
def _(value: Any) -> Any:
    if value == numba.float32:
        return lambda value: value
    return lambda value: np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)


@overload(_narrowed, strict=False)
def _(value: Any, like: Any) -> Any:
    if like.dtype == numba.float32:
        return lambda value, like: value
    # To nearest. A NaN that arithmetic made has no low bits set, so it stays one.
    return lambda value, like: np.uint16((np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> 16)


_kernel = numba.njit(parallel=True, cache=True, error_model="numpy")


@_kernel
def _sum_powers(x: np.ndarray, sums: np.ndarray) -> None:
    for slab in numba.prange(len(x)):
        first, second = sums[0, slab], sums[1, slab]
        for height in range(x.shape[1]):
            row = x[slab, height]
            for k in range(len(row)):
                value = _widened(row[k])
                first[k] += value
                second[k] += value * value


@_kernel
def _activate(x: np.ndarray, line: np.ndarray, slope: np.float32, result: np.ndarray | None) -> None:
    """Without `result`, in place. Two arrays that turn out to be one would run without SIMD."""
    for slab in numba.prange(len(x)):
        sample = np.int64(slab) * line.shape[1] // len(x)
        mean, scale = line[0, sample], line[1, sample]
        for height in range(x.shape[1]):
            row = x[slab, height]
            out = row if result is None else result[slab, height]
            for k in range(len(row)):
                normal = (_widened(row[k]) - mean[k]) * scale[k]
                out[k] = _narrowed(normal if normal > 0 else slope * normal, out)


@_kernel
def _sum_gradients(
    x: np.ndarray, line: np.ndarray, slope: np.float32, upstream: np.ndarray, sums: np.ndarray
) -> None:
    """Of the gradient at the normalised values, of it times those values, and of the slope's gradient."""
    for slab in numba.prange(len(x)):
        sample = np.int64(slab) * line.shape[1] // len(x)
        mean, scale = line[0, sample], line[1, sample]
        plain, weighted, for_slope = sums[0, slab], sums[1, slab], sums[2, slab]
        for height in range(x.shape[1]):
            row, above = x[slab, height], upstream[slab, height]
            for k in range(len(row)):
                normal, outer = (_widened(row[k]) - mean[k]) * scale[k], _widened(above[k])
                inner = outer if normal > 0 else slope * outer
                plain[k] += inner
                weighted[k] += inner * normal
                for_slope[k] += outer * min(normal, np.float32(0))


@_kernel
def _differentiate(
    x: np.ndarray,
    line: np.ndarray,
    slope: np.float32,
    upstream: np.ndarray,
    means: np.ndarray,
    result: np.ndarray,
) -> None:
    for slab in numba.prange(len(x)):
        sample = np.int64(slab) * line.shape[1] // len(x)
        mean, scale, plain, weighted = line[0, sample], line[1, sample], means[0, sample], means[1, sample]
        for height in range(x.shape[1]):
            row, above, out = x[slab, height], upstream[slab, height], result[slab, height]
            for k in range(len(row)):
                normal, outer = (_widened(row[k]) - mean[k]) * scale[k], _widened(above[k])
                inner = outer if normal > 0 else slope * outer
                out[k] = _narrowed((inner - plain[k] - normal * weighted[k]) * scale[k], out)
