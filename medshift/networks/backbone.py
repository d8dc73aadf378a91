"""Any timm model as a function from images to one feature map."""

import math

import torch
from torch import nn

from medshift.errors import InputError, require
from medshift.networks.weights import build_model


class Backbone(nn.Module):
    """Maps grey or RGB images `(B, 1 or 3, H, W)` in [0, 1] to the model's last feature map `(B, C, h, w)`.

    The mean and standard deviation of the model's pretraining are applied here. A transformer's patch
    tokens are laid back on their grid, without the class token. Parameters that the map does not depend on
    are removed: DDP refuses them, and they would fill checkpoints.

    Args:
        name: Any timm model name.
        weights: "imagenet" for the weights published under `name`, "random", or the path of a .safetensors
            or .pth file.
        input_size: The images' height and width.

    Attributes:
        shape: `(C, h, w)` at `input_size`, as measured.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, name: str, weights: str, input_size: tuple[int, int]) -> None:
        super().__init__()
        require("model.network", {"input_size must be positive": min(input_size) > 0})
        self.name, self.input_size = name, input_size
        try:
            self.model = build_model(name, weights, input_size)
            self.layout = _fastest_layout(self.model)
            self.model.to(memory_format=self.layout)
            for statistic in ("mean", "std"):
                values = torch.tensor(self.model.pretrained_cfg[statistic], dtype=torch.float32)
                self.register_buffer(statistic, values.view(-1, 1, 1), persistent=False)
            self.eval()  # the probe must not move batch norm's statistics
            with torch.enable_grad():
                probe = self(torch.zeros(1, 1, *input_size))
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"The backbone {name} cannot take images of {input_size[0]}x{input_size[1]} ({error}). "
                "Change the data's image size, or model.network.backbone."
            ) from error
        self.train()
        self.shape = tuple(probe.shape[1:])
        _remove_unused_parameters(self.model, probe)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        """Broadcasting repeats grey to RGB."""
        return ((images - self.mean) / self.std).contiguous(memory_format=self.layout)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.model.forward_features(self.normalise(images))
        axes = features.ndim if isinstance(features, torch.Tensor) else 0
        if axes == 4:
            is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
            return features.permute(0, 3, 1, 2) if is_channels_last else features
        has_class_token = getattr(self.model, "cls_token", None) is not None
        prefix = getattr(self.model, "num_prefix_tokens", int(has_class_token))
        if axes != 3 or features.shape[1] <= prefix:
            raise InputError(f"The backbone {self.name} gives no single feature map. Choose another.")
        rows = _grid_rows(features.shape[1] - prefix, images.shape[2] / images.shape[3])
        return features[:, prefix:].unflatten(1, (rows, -1)).permute(0, 3, 1, 2)


def _fastest_layout(model: nn.Module) -> torch.memory_format:
    # With channels last, torch 2.14 on a CPU crashes in the backward pass of a strided 1x1 convolution of
    # under 16 channels, such as RepVGG's first.
    crashes = any(
        layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < 16
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d)
    )
    return torch.contiguous_format if crashes else torch.channels_last


def _grid_rows(tokens: int, aspect: float) -> int:
    """Of the grids that hold exactly `tokens`, the height of the one shaped most like the image."""
    divisors = (rows for rows in range(1, tokens + 1) if tokens % rows == 0)
    return min(divisors, key=lambda rows: abs(math.log(rows * rows / tokens / aspect)))


def _remove_unused_parameters(model: nn.Module, output: torch.Tensor) -> None:
    # Walking the graph finds them without the cost of a backward pass.
    reached, pending = set(), [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in reached:
            reached.add(node)
            pending.extend(source for source, _ in node.next_functions)
    used = {node.variable for node in reached if hasattr(node, "variable")}
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter.requires_grad and parameter not in used:
                module.register_parameter(name, None)
