"""TopOC-CNN (Fatema et al. 2024, arXiv:2410.09818): a CNN's features fused with a persistence vector."""

import math
from itertools import pairwise
from typing import Self

import torch
from torch import nn

from medshift.errors import InputError, require
from medshift.networks.backbone import Backbone


class TopoCNN(nn.Module):
    """An image branch and a topology branch, concatenated and classified by a dense head.

    The image branch is the backbone, a 3x3 convolution, a max-pool and a dense layer. The method leaves
    these details open, and they are our choices: every hidden layer ends in a ReLU; the convolution is
    padded and the 2x2 pool rounds up, so a 7x7 map becomes 4x4 and even a 1x1 map works; the pooled map is
    flattened, not averaged; and dropout follows each hidden layer of the head, and no other.

    Args:
        in_channels: 3 for RGB, or 1 for grey.
        out_channels: Classes.
        vector_length: Values in a case's standardised vector. 0 leaves out the topology branch.
        backbone: Any timm model name.
        weights: "imagenet", "random", or the path of a .safetensors or .pth file.
        frozen: Keep the backbone as it is, its batch norm statistics too. False fine-tunes it.
        input_size: The images' height and width.
        conv_width: Channels of the convolution.
        image_width: Width of the image branch's dense layer.
        topology_widths: Widths of the topology branch's layers.
        head_widths: Widths of the head's hidden layers.
        dropout: The share of each of those dropped in training.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        vector_length: int,
        backbone: str = "densenet121.ra_in1k",
        weights: str = "imagenet",
        frozen: bool = True,
        input_size: tuple[int, int] = (224, 224),
        conv_width: int = 256,
        image_width: int = 128,
        topology_widths: tuple[int, ...] = (256, 256, 128),
        head_widths: tuple[int, ...] = (256, 128, 128),
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        require(
            "model.network",
            {
                "in_channels must be 1 or 3": in_channels in (1, 3),
                "out_channels must be 2 or more": out_channels >= 2,
                "vector_length must be 0 or more": vector_length >= 0,
                "conv_width must be 1 or more": conv_width >= 1,
                "image_width must be 1 or more": image_width >= 1,
                "topology_widths must list one or more positive widths": min(topology_widths, default=0) >= 1,
                "head_widths must list one or more positive widths": min(head_widths, default=0) >= 1,
                "dropout must be at least 0 and under 1": 0 <= dropout < 1,
            },
        )
        self.frozen, self.vector_length = frozen, vector_length
        self.backbone = Backbone(backbone, weights, input_size)
        if frozen:
            self.backbone.requires_grad_(False).eval()
        channels, height, width = self.backbone.shape
        self.image_branch = nn.Sequential(
            nn.Conv2d(channels, conv_width, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.Flatten(),
            _dense(conv_width * math.ceil(height / 2) * math.ceil(width / 2), image_width),
        )
        self.topology_branch = _dense(vector_length, *topology_widths) if vector_length else None
        fused = image_width + (topology_widths[-1] if vector_length else 0)
        self.head = _dense(fused, *head_widths, dropout=dropout)
        self.head.append(nn.Linear(head_widths[-1], out_channels))

    @property
    def frozen_stage(self) -> nn.Module | None:
        """Maps inputs to the `(B, C, h, w)` features that training never changes. None when fine-tuning."""
        return self.backbone if self.frozen else None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def forward(
        self,
        inputs: torch.Tensor | None,
        vectors: torch.Tensor | None = None,
        features: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Float32 logits from images `(B, channels, H, W)` in [0, 1], or from `frozen_stage`'s features."""
        if features is None:
            features = self.backbone(inputs)
        # A cache may hold features in half precision.
        fused = self.image_branch(features.to(next(self.head.parameters()).dtype))
        if self.topology_branch is not None:
            if vectors is None:
                raise InputError(
                    f"The network needs a vector of {self.vector_length} values for each case, and got none. "
                    "Supply them, or build it with a vector_length of 0."
                )
            fused = torch.cat([fused, self.topology_branch(vectors)], dim=1)
        return self.head(fused).float()


def _dense(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after in pairwise(widths):
        layers.extend([nn.Linear(before, after), nn.ReLU(), nn.Dropout(dropout)])
    return layers
