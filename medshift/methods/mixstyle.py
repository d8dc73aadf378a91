"""MixStyle (Zhou et al. 2021, *Domain Generalization with MixStyle*), in its cross-domain form."""

import torch

from medshift.errors import InputError, require
from medshift.methods.base import Features, Method
from medshift.networks.styles import mixed_styles


class MixStyle(Method):
    """Moves each channel's mean and spread in an image towards those of an image from another center.

    Args:
        layers: Early layers that give feature maps, channels first.
        probability: The chance that a layer is mixed in a step.
        alpha: The other image's share is drawn from Beta(alpha, alpha).
    """

    centers_in_training = centers_in_batch = 2

    def __init__(self, layers: list[str], probability: float = 0.5, alpha: float = 0.1) -> None:
        super().__init__(layers)
        rules = {
            "layers must name one or more layers": bool(layers),
            "probability must be from 0 to 1": 0 <= probability <= 1,
            "alpha must be positive": alpha > 0,
        }
        require("model.method", rules)
        self.probability, self.alpha = probability, alpha

    def transform(self, features: Features) -> torch.Tensor:
        maps, domains = features
        if maps.ndim < 4 or maps[0, 0].numel() < 2:
            raise InputError(
                f"MixStyle needs feature maps, and a layer gives {tuple(maps.shape[1:])} for an image. "
                "Set model.method.layers to earlier, convolutional ones."
            )
        if not self.training or torch.rand(()) >= self.probability:
            return maps
        partners = torch.multinomial((domains[:, None] != domains).float(), 1)[:, 0]
        return mixed_styles(maps, partners, self.alpha)
