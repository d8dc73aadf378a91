"""The LightningModule, in a user's own Trainer."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer, seed_everything
from monai.losses import DiceFocalLoss
from monai.networks.nets import UNet

from medshift.datamodules import MamaMiaDataModule
from medshift.models import Segmentation
from medshift.models.schedule import warmup_cosine

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "devices": 1}
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def segmentation(network=None, **options):
    seed_everything(0)
    loss = DiceFocalLoss(softmax=True, to_onehot_y=True, include_background=False)
    return Segmentation(network or UNet(3, 3, 2, (8, 16), (2,), num_res_units=1), loss, **options)


def data_module(download, cache, **options):
    defaults = {
        "channels": ["pre_path", "img_path", "late_path"],
        "spacing": (4, 4, 4),
        "patch": (16, 16, 16),
    }
    return MamaMiaDataModule(
        manifest=download, splits=download / "splits.csv", fold="DUKE", cache_dir=cache, **defaults | options
    )


@pytest.mark.parametrize(
    ("accelerator", "precision"),
    [("cpu", "32-true"), *(pytest.param("gpu", name, marks=GPU) for name in ("bf16-mixed", "16-mixed"))],
)
def test_training_learns_to_find_tumours(download, tmp_path, accelerator, precision):
    model, data = segmentation(lr=1e-2, warmup_epochs=1), data_module(download, tmp_path)
    options = {"accelerator": accelerator, "precision": precision, "check_val_every_n_epoch": 40}
    trainer = Trainer(max_epochs=40, gradient_clip_val=1.0, **options, **QUIET)
    before = trainer.test(model, data, verbose=False)[0]
    trainer.fit(model, data)
    after = trainer.test(model, data, verbose=False)[0]
    assert before["test/dice"] < 0.15 and after["test/dice"] > 0.35
    assert after["test/dice/DUKE"] == pytest.approx(model.scored_cases["dice"].mean())


class Threshold(torch.nn.Module):
    def forward(self, inputs):
        return torch.cat([torch.full_like(inputs, 0.5), inputs], dim=1)


def test_a_perfect_network_scores_one_through_windows_and_back_on_each_centers_grid(download, tmp_path):
    data = data_module(download, tmp_path, channels=["img_path"], spacing=(0.7,) * 3, patch=(96, 128, 64))
    data.percentiles = (0, 100)
    data.cases = data.cases.assign(img_path=data.cases["mask_path"])
    data.roles[:] = np.where(data.cases["center_id"].duplicated(), None, "test")
    model = segmentation(Threshold())
    Trainer(accelerator="cpu", **QUIET).test(model, data, verbose=False)
    assert model.scored_cases[["dice", "hd95_mm"]].to_numpy().tolist() == [[1, 0]] * 4


def test_the_loss_is_float32_under_mixed_precision():
    model, batch = segmentation(), {"inputs": torch.rand(1, 3, 8, 8, 8), "target": torch.ones(1, 1, 8, 8, 8)}
    with torch.autocast("cpu", torch.bfloat16):
        assert model.training_loss(batch).dtype == torch.float32


def test_a_loss_that_is_not_finite_stops_the_run(download, tmp_path):
    model = segmentation()
    model.loss.lambda_dice = float("nan")
    with pytest.raises(FloatingPointError, match="loss was not finite in epoch 1"):
        Trainer(max_epochs=3, limit_val_batches=0, **QUIET).fit(model, data_module(download, tmp_path))


def test_the_schedule_is_a_linear_warm_up_then_torchs_cosine():
    optimizer = torch.optim.SGD([torch.zeros(1)], 3e-4)
    cosine, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 189, 1e-6), []
    for _ in range(190):
        expected += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    rates = [3e-4 * warmup_cosine(epoch, 10, 200, 1e-6 / 3e-4) for epoch in range(200)]
    assert rates == pytest.approx([*np.linspace(3e-5, 3e-4, 10), *expected])
