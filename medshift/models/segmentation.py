"""Binary 3D segmentation."""

from typing import Literal

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler

from medshift.errors import InputError, require
from medshift.methods import Method
from medshift.metrics.torchmetric import SegmentationMetrics
from medshift.models.muon import Muon
from medshift.models.restoring import restored_mask, surest_parts
from medshift.models.schedule import warmup_cosine
from medshift.models.task import Batch, Task

_GPU_WINDOWS = 4  # with no activations to keep, they need about the memory of one training patch
_MIRRORS = ((2,), (3, 4), (2, 3, 4))  # with the window itself, each axis is flipped in two of four


class Segmentation(Task):
    """Trains on patches, and scores whole volumes on their source's grid.

    Args:
        network: Maps `(batch, channels, R, A, S)` to two logits a voxel, background first.
        loss: Takes float32 logits and a target of shape `(batch, 1, R, A, S)`.
        lr: AdamW's rate after the warm-up.
        weight_decay: AdamW's weight decay.
        warmup_epochs: Epochs of linear warm-up, after which the rate falls as a cosine.
        min_lr: The rate in the last epoch.
        overlap: The share by which inference windows overlap.
        method: A generalisation method, or null for plain training.
        muon_lr: Train the convolution kernels with Muon at this rate, on `lr`'s schedule. Null uses AdamW.
        blend: How overlapping windows are weighted. `gaussian` trusts a window's middle most.
        mirror: Average each window with three mirror images of it, except when validating during training.
        surest_parts: For scans known to hold a tumour: drop a mask's unsure parts, and never predict nothing.
    """

    monitor = "dice"
    shape_advice = "A U-Net needs each side to be a multiple of the product of its strides, and larger."
    metrics: SegmentationMetrics

    def __init__(
        self,
        network: torch.nn.Module,
        loss: torch.nn.Module,
        lr: float = 3e-4,
        weight_decay: float = 1e-4,
        warmup_epochs: int = 10,
        min_lr: float = 1e-6,
        overlap: float = 0.5,
        method: Method | None = None,
        muon_lr: float | None = None,
        blend: Literal["constant", "gaussian"] = "constant",
        mirror: bool = False,
        surest_parts: bool = False,
    ) -> None:
        super().__init__(method)
        rules = {
            "lr must be positive, and no less than model.min_lr": lr > 0 and 0 <= min_lr <= lr,
            "weight_decay and model.warmup_epochs must be 0 or more": min(weight_decay, warmup_epochs) >= 0,
            "overlap must be at least 0 and under 1": 0 <= overlap < 1,
            "loss.batch must be false with a method, which needs each patch's own loss": method is None
            or not any(vars(part).get("batch") for part in loss.modules()),
            "muon_lr must be positive, or null": muon_lr is None or muon_lr > 0,
        }
        require("model", rules)
        self.network, self.loss = network, loss
        self.lr, self.weight_decay, self.warmup_epochs, self.min_lr = lr, weight_decay, warmup_epochs, min_lr
        self.overlap, self.muon_lr = overlap, muon_lr
        self.blend, self.mirror, self.surest_parts = blend, mirror, surest_parts

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        from medshift.networks import fast_unet  # MONAI takes seconds, which no other task should pay

        return fast_unet.forward(self.network, inputs).float()

    def sample_losses(self, batch: Batch) -> torch.Tensor:
        patches = zip(self(batch["inputs"].float()).split(1), batch["target"].split(1), strict=True)
        return torch.stack([self._loss(logits, target) for logits, target in patches])

    def training_loss(self, batch: Batch) -> torch.Tensor:
        if self.method is None:  # whole, since a loss such as batch Dice is no mean of the patches'
            return self._loss(self(batch["inputs"].float()), batch["target"])
        return super().training_loss(batch)

    def new_metrics(self, cases: pd.DataFrame | None, in_training: bool) -> SegmentationMetrics:
        return SegmentationMetrics(cases, distances=not in_training)

    def predict_step(self, batch: Batch, batch_idx: int) -> list[np.ndarray]:
        """The boolean mask of each volume, on its source's grid."""
        from monai.inferers import sliding_window_inference

        window, at_once = batch["window"][0].tolist(), _GPU_WINDOWS if self.on_gpu else 1
        predictor = self._mirrored_margin if self.mirror and self.trainer.state.fn != "fit" else self._margin
        margins = sliding_window_inference(
            batch["inputs"].float(), window, at_once, predictor, self.overlap, self.blend
        )
        assert isinstance(margins, torch.Tensor)
        if not torch.isfinite(margins.sum()):
            raise FloatingPointError(
                "The network's output is not finite. Lower model.lr, or set trainer.precision to 32."
            )
        return [
            restored_mask(surest_parts(margin) if self.surest_parts else margin, source)
            for margin, source in zip(margins[:, 0], batch["source"], strict=True)
        ]

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, list[np.ndarray]]:
        masks = self.predict_step(batch, batch_idx)
        for mask, target, index, source in zip(
            masks, batch["target"], batch["index"].tolist(), batch["source"], strict=True
        ):
            self.metrics.update(index, mask, target[0], source.grid.spacing, source.miss_mm)
        return {"predictions": masks}

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, list[np.ndarray]]:
        return self.validation_step(batch, batch_idx)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        epochs = self.trainer.max_epochs
        if epochs is None or epochs < 1:
            raise InputError("The learning-rate schedule needs trainer.max_epochs. Set it to 1 or more.")
        optimizer = (
            torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay, fused=self.may_fuse)
            if self.muon_lr is None
            else Muon(self, self.muon_lr, self.lr, self.weight_decay)
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda epoch: warmup_cosine(epoch, self.warmup_epochs, epochs, self.min_lr / self.lr)
        )
        return [optimizer], [schedule]

    def _loss(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device.type, enabled=False):  # Dice's sums overflow in float16
            return self.loss(logits, target)

    def _margin(self, window: torch.Tensor) -> torch.Tensor:
        """Tumour's logit minus background's: its sign is the argmax, after blending and resampling too."""
        logits = self(window)
        return logits[:, 1:] - logits[:, :1]

    def _mirrored_margin(self, window: torch.Tensor) -> torch.Tensor:
        mirrored = (self._margin(window.flip(axes)).flip(axes) for axes in _MIRRORS)
        return sum(mirrored, self._margin(window)) / (len(_MIRRORS) + 1)
