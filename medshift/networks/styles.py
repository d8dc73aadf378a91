"""An image's style: the mean and spread of each channel of its feature map."""

import torch


def mixed_styles(maps: torch.Tensor, partners: torch.Tensor, alpha: float) -> torch.Tensor:
    """Moves the style of each row of `(B, channels, ...)` a Beta(alpha, alpha) share towards its partner's.

    No gradient flows through the styles.
    """
    variance, mean = torch.var_mean(maps.detach(), tuple(range(2, maps.ndim)), correction=0, keepdim=True)
    spread = (variance + 1e-6).sqrt()
    share = torch.distributions.Beta(alpha, alpha).sample((len(maps), *[1] * (maps.ndim - 1))).to(maps)
    return (maps - mean) / spread * spread.lerp(spread[partners], share) + mean.lerp(mean[partners], share)
