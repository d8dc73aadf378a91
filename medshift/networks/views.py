"""The mammography baselines. Inputs are `(B, views, H, W)` in [0, 1]; outputs are `(B, classes)` logits."""

import copy
import math

import torch
from torch import nn
from torch.nn import functional

from medshift.errors import require
from medshift.networks.backbone import Backbone


class SingleView(nn.Module):
    """One backbone classifies each image by itself, and a breast's probability is the mean of its images'.

    Args:
        in_channels: Views of a breast.
        out_channels: Classes.
        backbone: Any timm model name.
        weights: "imagenet", "random", or the path of a .safetensors or .pth file.
        input_size: The images' height and width.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        backbone: str = "resnet18.a1_in1k",
        weights: str = "imagenet",
        input_size: tuple[int, int] = (512, 512),
    ) -> None:
        super().__init__()
        require(
            "model.network",
            {
                "in_channels must be 1 or more": in_channels >= 1,
                "out_channels must be 2 or more": out_channels >= 2,
            },
        )
        self.backbone = Backbone(backbone, weights, input_size)
        self.head = nn.Linear(self.backbone.shape[0], out_channels)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """The logarithm of the mean of the views' probabilities, in float32."""
        return self._log_probabilities(inputs).logsumexp(1) - math.log(inputs.shape[1])

    def losses(self, inputs: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """For each breast, the mean of its images' own cross-entropies."""
        return functional.nll_loss(self._log_probabilities(inputs).mean(1), target, reduction="none")

    def _log_probabilities(self, inputs: torch.Tensor) -> torch.Tensor:
        pooled = self.backbone(inputs.flatten(0, 1).unsqueeze(1)).mean((2, 3))
        return self.head(pooled).float().log_softmax(1).unflatten(0, inputs.shape[:2])


class MultiView(nn.Module):
    """A stream with its own weights for each view, averaged over the image and fused by `FusionHead`.

    Args:
        in_channels: Views of a breast.
        out_channels: Classes.
        backbone: Any timm model name.
        weights: "imagenet", "random", or the path of a .safetensors or .pth file.
        input_size: The images' height and width.
        hidden: Width of the head's hidden layer.
        dropout: The share of that layer dropped in training.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        backbone: str = "resnet18.a1_in1k",
        weights: str = "imagenet",
        input_size: tuple[int, int] = (512, 512),
        hidden: int = 256,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require(
            "model.network",
            {
                "in_channels and model.network.hidden must be 1 or more": min(in_channels, hidden) >= 1,
                "out_channels must be 2 or more": out_channels >= 2,
                "dropout must be at least 0 and under 1": 0 <= dropout < 1,
            },
        )
        stream = Backbone(backbone, weights, input_size)
        self.streams = nn.ModuleList([stream, *(copy.deepcopy(stream) for _ in range(in_channels - 1))])
        self.head = FusionHead(in_channels, stream.shape[0], hidden, out_channels, dropout)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        views = zip(self.streams, inputs.split(1, dim=1), strict=True)
        return self.head(torch.stack([stream(view).mean((2, 3)) for stream, view in views], dim=1)).float()


class FusionHead(nn.Sequential):
    """Maps `(B, views, width)` to logits. Its hidden layer lets one view change what another means."""

    def __init__(self, views: int, width: int, hidden: int, classes: int, dropout: float) -> None:
        super().__init__(
            nn.LayerNorm(width),  # backbones' features differ in scale by orders of magnitude
            nn.Flatten(),
            nn.Linear(views * width, hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, classes),
        )
