"""MONAI's 3D U-Net: the same function of the same weights, by a quicker route.

Tensors stay channels-last, and each norm is fused with its activation. The last layers have two channels at
full size, which wastes most of a vector unit, so they run folded: each 2x2x2 cell of voxels becomes eight
channels at half size, and each 3x3x3 kernel becomes a 2x2x2 one between cells.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from monai.networks.blocks import ADN, Convolution, ResidualUnit
from monai.networks.layers import SkipConnection
from monai.networks.nets import UNet
from torch import nn
from torch.nn import functional
from torch.nn.modules.module import _has_any_global_hook

from medshift.networks.fused_norm import CHANNELS_LAST, norm_prelu
from medshift.networks.graphs import replay

_LAYERS = {
    *(UNet, ADN, Convolution, ResidualUnit, SkipConnection),
    *(nn.Sequential, nn.Conv3d, nn.ConvTranspose3d, nn.InstanceNorm3d, nn.Dropout, nn.PReLU, nn.Identity),
}
# Up to this many values, less the last axis, PyTorch leaves a float32 convolution to a slow fallback.
_FALLBACK_SIZE = 20480


# One axis's tap (or 3 for none) by output voxel, input voxel and cell. Between the two layers, cell m holds
# the voxels 2m - 1 and 2m. That shift is what lets two cells suffice.
_UP_TAPS = (((2, 0),), ((3, 1),))
_LAST_TAPS = (((0, 2), (1, 3)), ((3, 1), (0, 2)))


def forward(network: Any, inputs: torch.Tensor) -> torch.Tensor:
    """`network(inputs)`. Any other network or device, and an edited or hooked U-Net, is simply called."""
    if not _is_covered(network, inputs):
        return network(inputs)
    return replay(_route, network, inputs) if inputs.is_cuda else _route(network, inputs)


def _route(network: Any, inputs: torch.Tensor) -> torch.Tensor:
    down, skip, (up, last) = network.model
    dtype = _computed_in(inputs.device.type)
    # Quicker than `contiguous`, which would also leave a single channel channels-first.
    shallow = _first_unit(down, torch.stack(inputs.to(dtype).unbind(1), dim=-1).movedim(-1, 1))
    return _folded_top(up, last.conv[0].conv, shallow, _apply(skip.submodule, shallow))


def _computed_in(device: str) -> torch.dtype:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32


def _is_covered(network: nn.Module, inputs: torch.Tensor) -> bool:
    if inputs.is_cuda:
        able = not (inputs.requires_grad or torch.is_anomaly_enabled())
    else:
        able = inputs.is_cpu and _computed_in("cpu") != torch.float16
    if type(network) is not UNet or inputs.dtype != torch.float32 or not able:
        return False
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing() or _has_any_global_hook())
        and all(map(_is_plain, network.modules()))
        and _has_stock_ends(network.model)
    )


def _has_stock_ends(model: Any) -> bool:
    """The route rewrites the first and last layers, so it would pass over any change to them."""
    try:
        down, skip, (up, last) = model
        (first, _), *_ = down.conv
        (spread, _), ((final,),) = up, last.conv
        kinds = [type(layer) for layer in (down, skip, up.adn, last, last.residual)]
        shortcut = down.residual
    except (AttributeError, TypeError, ValueError):
        return False
    return (
        kinds == [ResidualUnit, SkipConnection, ADN, ResidualUnit, nn.Identity]
        and _is_3x3x3(first, nn.Conv3d, stride=2)
        and _is_3x3x3(shortcut, nn.Conv3d, stride=2)
        and _is_3x3x3(spread, nn.ConvTranspose3d, stride=2, output_padding=1)
        and _is_3x3x3(final, nn.Conv3d, stride=1)
        and (first.bias is None) == (shortcut.bias is None)
    )


def _is_3x3x3(layer: Any, kind: Any, stride: int, output_padding: int = 0) -> bool:
    return (
        type(layer) is kind
        and (layer.kernel_size, layer.padding, layer.dilation, layer.groups)
        == ((3, 3, 3), (1, 1, 1), (1, 1, 1), 1)
        and (layer.stride, layer.output_padding) == ((stride,) * 3, (output_padding,) * 3)
    )


def _is_plain(layer: Any) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    if type(layer) not in _LAYERS or any(hooks) or "forward" in vars(layer):
        return False
    if vars(layer).get("padding_mode", "zeros") != "zeros" or vars(layer).get("mode", "cat") != "cat":
        return False
    return not isinstance(layer, ADN) or _is_norm_then_prelu(layer)


def _is_norm_then_prelu(step: Any) -> bool:
    return (
        "".join(step._modules) in ("NA", "NDA")
        and type(step.N) is nn.InstanceNorm3d
        and not step.N.state_dict()
        and not (hasattr(step, "D") and step.D.p)
        and isinstance(step.A, nn.PReLU)
        and step.A.num_parameters == 1
    )


def _first_unit(unit: Any, x: torch.Tensor) -> torch.Tensor:
    """Its two paths start with like convolutions, and over so few channels both cost what one does."""
    (first, norm), *rest = unit.conv
    weight = torch.cat([first.weight, unit.residual.weight])
    bias = None if first.bias is None else torch.cat([first.bias, unit.residual.bias])
    main, residual = functional.conv3d(x, weight, bias, stride=2, padding=1).chunk(2, dim=1)
    for layer in (norm, *rest):
        main = _apply(layer, main)
    return main.add_(residual.contiguous(memory_format=CHANNELS_LAST))


def _apply(layer: Any, x: torch.Tensor) -> torch.Tensor:
    kind = type(layer)
    if kind is ResidualUnit:
        return _apply(layer.conv, x).add_(_apply(layer.residual, x))
    if kind is SkipConnection:
        return torch.cat([x, _apply(layer.submodule, x)], dim=1)
    if kind is ADN:
        return norm_prelu(x, layer.A.weight, x.shape[1], layer.N.eps, x[0, 0].numel())
    if kind in (nn.Sequential, Convolution):
        for part in layer:
            x = _apply(part, x)
        return x
    if kind is not nn.Conv3d or isinstance(layer.padding, str) or not _would_fall_back(x):
        return layer(x)
    if torch.is_grad_enabled():
        return layer(x.to_mkldnn()).to_dense().contiguous(memory_format=CHANNELS_LAST)
    geometry = layer.padding, layer.stride, layer.dilation, layer.groups
    return torch.mkldnn_convolution(x, layer.weight, layer.bias, *geometry)


def _would_fall_back(x: torch.Tensor) -> bool:
    small = x.is_cpu and len(x) == 1 and x[..., 0].numel() <= _FALLBACK_SIZE
    return small and torch.backends.mkldnn.is_available() and not torch.is_autocast_enabled("cpu")


def _folded_top(up: Any, last: nn.Conv3d, shallow: torch.Tensor, deep: torch.Tensor) -> torch.Tensor:
    """The transposed convolution with its norm, then the last convolution with its skip connection."""
    (batch, _, *size), classes = shallow.shape, last.out_channels
    first, second = up.conv.weight.transpose(0, 1).split([shallow.shape[1], deep.shape[1]], dim=1)
    cells = _folded(shallow, first, up.conv.bias, _UP_TAPS, padding=1)
    cells += _folded(deep, second, None, _UP_TAPS, padding=1)  # cheaper than joining the two inputs
    # Along each axis, the first cell's first voxel and the last cell's second lie outside the patch.
    outside = [
        (slice(None), slice(channel, None, 8), *[slice(None)] * axis, -(channel // bit % 2))
        for axis, bit in enumerate((4, 2, 1))
        for channel in range(8)
    ]
    cells = norm_prelu(cells, up.adn.A.weight, classes, up.adn.N.eps, 8 * math.prod(size), outside)
    identity = functional.pad(torch.eye(classes, device=deep.device)[..., None, None, None], (1,) * 6)
    cells = _folded(cells, last.weight + identity, last.bias, _LAST_TAPS, padding=0)
    by_voxel = cells.unflatten(1, (classes, 2, 2, 2)).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return by_voxel.reshape(batch, classes, *(2 * side for side in size))


def _folded(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, taps: tuple, padding: int
) -> torch.Tensor:
    kernel = torch.einsum("oik,pqtk->opiqt", weight.flatten(2), _on_all_axes(taps, x.device))
    kernel = kernel.reshape(8 * len(weight), -1, 2, 2, 2)
    return functional.conv3d(x, kernel, None if bias is None else bias.repeat_interleave(8), padding=padding)


@functools.cache
@torch.inference_mode(False)  # training may use it next
def _on_all_axes(taps: tuple, device: torch.device) -> torch.Tensor:
    axis = np.eye(4, 3, dtype=np.float32)[np.array(taps)]
    return torch.from_numpy(np.kron(np.kron(axis, axis), axis)).to(device)
