"""Cross-view enhancement: less of each scanner's style, and each view pointing the other to a lesion."""

import torch
from torch import nn

# Gates start this many logits towards "change nothing" (2%), so that pretrained features survive.
_RESTING_LOGIT = 4.0


class StyleGate(nn.Module):
    """`IN(x) + g * (x - IN(x))`: instance norm, with the removed part added back by a squeeze-excite gate."""

    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        squeezed = max(width // reduction, 1)
        self.squeeze, self.excite = nn.Linear(width, squeezed), nn.Linear(squeezed, width)
        nn.init.zeros_(self.excite.weight)
        nn.init.constant_(self.excite.bias, _RESTING_LOGIT)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        exact = features.float()  # squares overflow in float16
        mean = exact.mean((2, 3), keepdim=True)  # which is also the mean of the removed part
        centred = exact - mean
        variance = centred.square().mean((2, 3), keepdim=True)
        gate = self.excite(self.squeeze(mean.flatten(1)).relu()).float().sigmoid()[..., None, None]
        # The formula above, rearranged into one pass over the map.
        scale = gate + (1 - gate) * (variance + 1e-5).rsqrt()
        return torch.addcmul(gate * mean, centred, scale).to(features.dtype)


class ColumnAttention(nn.Module):
    """A one-channel attention map, reduced by the maximum down each column, to `(B, 1, 1, W)` in [0, 1]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Conv2d(width, 1, 3, padding=1)
        nn.init.normal_(self.attend.weight, std=1e-3)  # not zero, where every row would tie for the maximum
        nn.init.constant_(self.attend.get_parameter("bias"), -_RESTING_LOGIT)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.attend(features).amax(2, keepdim=True).sigmoid()


class CrossViewEnhancement(nn.Module):
    """Gates each view's style, then multiplies it by one plus the other view's column attention.

    With the chest wall on the left, a lesion lies in about the same column of both views.
    """

    def __init__(self, width: int, instance_norm: bool, column_attention: bool, reduction: int) -> None:
        super().__init__()
        self.gates = nn.ModuleList(StyleGate(width, reduction) for _ in range(2) if instance_norm)
        self.columns = nn.ModuleList(ColumnAttention(width) for _ in range(2) if column_attention)

    def forward(self, cc: torch.Tensor, mlo: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if self.gates:
            cc, mlo = self.gates[0](cc), self.gates[1](mlo)
        if self.columns:
            cc, mlo = cc + cc * self.columns[1](mlo), mlo + mlo * self.columns[0](cc)
        return cc, mlo
