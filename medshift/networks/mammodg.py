"""The MammoDG-style network: after Yang et al. 2023 (arXiv:2308.01057), but not checked against it."""

import copy
from typing import cast

import torch
from torch import nn
from torch.nn import functional

from medshift.errors import require
from medshift.networks.backbone import Backbone
from medshift.networks.bags import DualStreamHead, MeanHead, contrastive_losses, mix_styles, tile
from medshift.networks.crossview import CrossViewEnhancement
from medshift.networks.stages import find_stages
from medshift.networks.views import FusionHead


class MammoDG(nn.Module):
    """MammoDG-style: two streams that enhance each other, a head on each view, and a head on both.

    Maps `(B, 2, H, W)` in [0, 1], CC then MLO with the chest wall on the left, to `(B, classes)` logits.
    These are the shared head's logits plus the mean of the views', so that every head learns whichever
    losses are on. The loss is their cross-entropy, plus each view's own, plus the weighted mean of the
    views' contrastive terms. Enhancement and the transformer start at or near the identity.

    Args:
        in_channels: Views of a breast, which must be 2.
        out_channels: Classes. Class 1 is malignant.
        backbone: Any timm model name. `cross_view` needs a convolutional one.
        weights: "imagenet", "random", or the path of a .safetensors or .pth file.
        input_size: The images' height and width.
        cross_view: Enhance the views after stages 1 to 3. False switches off the next two.
        instance_norm: In enhancement, instance-normalise, and add the removed part back through a gate.
        column_attention: In enhancement, boost the columns to which the other view attends.
        multi_instance: Give each view a dual-stream head over its tiles, and add the contrastive term.
            Otherwise a view's head is linear, on its mean tile.
        transformer: Pass both views' tokens through one transformer layer before the shared head.
        view_losses: Add each view's own cross-entropy to the loss.
        gate_reduction: How many times narrower the gate's hidden layer is than its stage.
        tiles: Tiles along each side of the last feature map, at most one a cell.
        contrastive_weight: Weight of the contrastive term. 0 keeps the dual-stream heads without it.
        temperature: InfoNCE's temperature.
        style_alpha: A style-mixed copy takes a Beta(alpha, alpha) share of another case's style.
        width: Width of tiles and tokens, to which the last feature map is projected, and of the shared head.
        heads: The transformer's attention heads, which must divide `width`.
        dropout: The share of the shared head's hidden layer dropped in training.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        backbone: str = "resnet18.a1_in1k",
        weights: str = "imagenet",
        input_size: tuple[int, int] = (512, 512),
        cross_view: bool = True,
        instance_norm: bool = True,
        column_attention: bool = True,
        multi_instance: bool = True,
        transformer: bool = True,
        view_losses: bool = True,
        gate_reduction: int = 16,
        tiles: int = 4,
        contrastive_weight: float = 0.5,
        temperature: float = 0.5,
        style_alpha: float = 0.1,
        width: int = 256,
        heads: int = 4,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        counts = {"gate_reduction": gate_reduction, "tiles": tiles, "width": width}
        require(
            "model.network",
            {
                "in_channels must be 2, for the CC and the MLO view": in_channels == 2,
                "out_channels must be 2 or more": out_channels >= 2,
                "multi_instance needs two classes, benign and malignant. Set it to false": (
                    out_channels <= 2 or not multi_instance
                ),
                **{f"{name} must be 1 or more": count >= 1 for name, count in counts.items()},
                "contrastive_weight must be 0 or more": contrastive_weight >= 0,
                "temperature must be positive": temperature > 0,
                "style_alpha must be positive": style_alpha > 0,
                "heads must be positive and divide model.network.width": heads >= 1 and width % heads == 0,
                "dropout must be at least 0 and under 1": 0 <= dropout < 1,
            },
        )
        self.tiles, self.view_losses = tiles, view_losses
        self.contrastive_weight = contrastive_weight if multi_instance else 0.0
        self.temperature, self.style_alpha = temperature, style_alpha

        stream = Backbone(backbone, weights, input_size)
        self.stages = find_stages(stream) if cross_view and (instance_norm or column_attention) else []
        self.streams = nn.ModuleList([stream, copy.deepcopy(stream)])
        self.enhancements = nn.ModuleList(
            CrossViewEnhancement(stage.width, instance_norm, column_attention, gate_reduction)
            for stage in self.stages[:-1]
        )
        # Each view has its own projection, whose bias tells the transformer which view a token is from.
        self.projections = nn.ModuleList(nn.Conv2d(stream.shape[0], width, 1) for _ in range(2))
        self.view_heads = nn.ModuleList(
            DualStreamHead(width) if multi_instance else MeanHead(width, out_channels) for _ in range(2)
        )
        self.transformer = _transformer_layer(width, heads) if transformer else nn.Identity()
        self.head = FusionHead(2, width, width, out_channels, dropout)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._classify(inputs)[0]

    def losses(self, inputs: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """`(B,)` in float32, whose mean is the training loss."""
        logits, view_logits, view_bags = self._classify(inputs)
        losses = functional.cross_entropy(logits, target, reduction="none")
        for head, own_logits, bags in zip(self.view_heads, view_logits, view_bags, strict=True):
            if self.view_losses:
                losses = losses + functional.cross_entropy(own_logits, target, reduction="none")
            if self.contrastive_weight and isinstance(head, DualStreamHead):
                top = head.top_tile(bags)
                tops, copies = (bags * top).sum(1), (mix_styles(bags, self.style_alpha) * top).sum(1)
                contrast = contrastive_losses(tops, copies, target, self.temperature)
                losses = losses + self.contrastive_weight / 2 * contrast
        return losses

    def feature_maps(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """The last feature map of each view's stream, after any enhancement."""
        streams = cast(list[Backbone], self.streams)
        views = list(zip(streams, inputs.split(1, dim=1), strict=True))
        if not self.stages:
            return [stream(view) for stream, view in views]
        maps = [stream.normalise(view) for stream, view in views]
        for stage, enhance in zip(self.stages, [*self.enhancements, None], strict=True):
            maps = [stage.run(stream, features) for stream, features in zip(streams, maps, strict=True)]
            if enhance is not None:
                maps = enhance(*maps)
        return maps

    def _classify(self, inputs: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor], list[torch.Tensor]]:
        """The breast's logits, each view's logits, and each view's bags, all in float32."""
        maps = [project(m) for project, m in zip(self.projections, self.feature_maps(inputs), strict=True)]
        view_bags = [tile(features.float(), self.tiles) for features in maps]
        view_logits = [head(bags).float() for head, bags in zip(self.view_heads, view_bags, strict=True)]
        tokens = self.transformer(torch.cat([features.flatten(2).transpose(1, 2) for features in maps], 1))
        shared = self.head(tokens.unflatten(1, (2, -1)).mean(2)).float()
        return shared + torch.stack(view_logits).mean(0), view_logits, view_bags


def _transformer_layer(width: int, heads: int) -> nn.Module:
    """A pre-norm layer whose two residual branches start at zero."""
    from timm.models.vision_transformer import Block

    layer = Block(width, heads)
    for name, parameter in layer.named_parameters():
        if name.startswith(("attn.proj.", "mlp.fc2.")):
            nn.init.zeros_(parameter)
    return layer
