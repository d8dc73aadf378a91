"""The LoCoCV study as one would write it on stock MONAI and Lightning. It imports nothing of medshift.

`python -m benchmarks.stock_mri MANIFEST SPLITS OUTPUT EPOCHS`. Every case is preprocessed once and kept in
memory for all six runs, which is the quickest cache that MONAI has. Imports are paid once.
"""

import math
import sys
from pathlib import Path

import lightning
import nibabel
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from monai import transforms
from monai.data import CacheDataset, DataLoader, Dataset, MetaTensor
from monai.inferers import sliding_window_inference
from monai.losses import DiceFocalLoss
from monai.metrics import compute_dice, compute_hausdorff_distance
from monai.networks.nets import UNet
from torch.utils.data import DistributedSampler

PHASES = ["pre_path", "img_path", "late_path"]
ARMS = {"1ch": slice(1, 2), "3ch": slice(0, 3)}
PATCH, KEYS, GPU = (128, 128, 128), ["image", "mask"], torch.cuda.is_available()
BF16 = torch.cuda.is_bf16_supported(False) if GPU else torch.cpu._is_avx512_bf16_supported()
PRECISION = "bf16-mixed" if BF16 else "16-mixed" if GPU else "32-true"
PREPROCESS = [
    transforms.LoadImaged(KEYS, ensure_channel_first=True),
    transforms.Orientationd(KEYS, "RAS", labels=None),
    transforms.Spacingd(KEYS, (2.0, 0.8, 0.8), mode=["bilinear", "nearest"], dtype=np.float32),
    transforms.ScaleIntensityRangePercentilesd("image", 1, 99, 0, 1, clip=True, channel_wise=True),
]


def network_and_loss(channels: int) -> tuple[UNet, DiceFocalLoss]:
    network = UNet(3, channels, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="instance")
    options = {"softmax": True, "to_onehot_y": True, "include_background": False}
    return network, DiceFocalLoss(**options, lambda_dice=0.7, lambda_focal=0.3)


class Model(lightning.LightningModule):
    def __init__(self, channels: int, folder: Path) -> None:
        super().__init__()
        self.network, self.loss = network_and_loss(channels)
        self.folder, self.rows = folder, []

    def training_step(self, batch, _):
        logits = self.network(batch["image"]).float()
        with torch.autocast(self.device.type, enabled=False):
            return self.loss(logits, batch["mask"])

    def validation_step(self, batch, _):
        """On the scan's own grid. One difference of logits is resampled, which is cheaper than both."""
        logits = sliding_window_inference(batch["image"], PATCH, 4 if GPU else 1, self.network, 0.5)[0]
        margin = MetaTensor((logits[1:] - logits[:1]).float(), batch["affine"][0])
        truth, affine = batch["truth"], batch["truth_affine"][0].cpu()
        with torch.autocast(self.device.type, enabled=False):  # which would round the sampling grid
            restored = transforms.SpatialResample(dtype=torch.float32)(margin, affine, truth.shape[2:])
        mask = restored.as_tensor()[None] > 0
        row = {"case_id": batch["case_id"][0], "dice": compute_dice(mask, truth).item()}
        self.log("dice", row["dice"], batch_size=1)
        if self.trainer.state.fn != "fit":
            spacing = nibabel.affines.voxel_sizes(affine.numpy()).tolist()
            distance = compute_hausdorff_distance(mask, truth, True, percentile=95, spacing=spacing)
            self.rows.append({**row, "hd95_mm": distance.item(), "stage": self.trainer.state.fn.value})
        if self.trainer.testing:
            image = nibabel.Nifti1Image(mask[0, 0].byte().cpu().numpy(), affine.numpy())
            image.to_filename(self.folder / f"{row['case_id']}.nii.gz")

    test_step = validation_step

    def configure_optimizers(self):
        def share(epoch):
            progress = (epoch - 10) / max(self.trainer.max_epochs - 11, 1)
            return (
                (epoch + 1) / 10 if epoch < 10 else (1 + 299 * (1 + math.cos(math.pi * progress)) / 2) / 300
            )

        optimizer = torch.optim.AdamW(self.parameters(), 3e-4, weight_decay=1e-4)
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, share)]


def prepared(case: dict) -> dict:
    """Plain tensors, which spare the network MONAI's metadata."""
    loaded = PREPROCESS[0](case)
    truth, done = loaded["mask"], transforms.Compose(PREPROCESS[1:])(loaded)
    crop = transforms.ResizeWithPadOrCropd(KEYS, PATCH)(done)
    whole = {"image": done["image"].as_tensor(), "affine": done["image"].affine, "case_id": case["case_id"]}
    return {
        "patch": {key: crop[key].as_tensor().contiguous() for key in KEYS},
        "whole": {**whole, "truth": truth.as_tensor() > 0, "truth_affine": truth.affine},
    }


def loader(cases: list[dict], arm: str, training: bool) -> DataLoader:
    samples = [case["patch" if training else "whole"] for case in cases]
    dataset = Dataset([{**sample, "image": sample["image"][ARMS[arm]]} for sample in samples])
    # Beside a network on the CPU, workers would only take its cores.
    options = {"num_workers": 4, "persistent_workers": True, "pin_memory": True} if GPU else {}
    return DataLoader(dataset, sampler=DistributedSampler(dataset, 1, 0, shuffle=training), **options)


def main(manifest: Path, splits: Path, output: Path, epochs: int) -> None:
    listed = [
        {"case_id": row["case_id"], "image": [row[phase] for phase in PHASES], "mask": row["mask_path"]}
        for row in pd.read_csv(manifest).to_dict("records")
    ]
    cache = CacheDataset(
        listed, transforms.Lambda(prepared, track_meta=False), num_workers=None, copy_cache=False
    )
    cases, rows = {case["whole"]["case_id"]: case for case in cache}, []
    for fold, split in pd.read_csv(splits).groupby("fold"):
        roles = {
            role: [cases[name] for name in sorted(ids)] for role, ids in split.groupby("role")["case_id"]
        }
        for arm in ARMS:
            lightning.seed_everything(0)
            model = Model(len(PHASES[ARMS[arm]]), folder := output / arm / fold)
            trainer = lightning.Trainer(
                devices=1,
                max_epochs=epochs,
                precision=PRECISION,
                gradient_clip_val=1.0,
                num_sanity_val_steps=0,
                default_root_dir=folder,
                callbacks=ModelCheckpoint(monitor="dice", mode="max", save_last=True),
            )
            train, val, test = (
                loader(roles[role], arm, role == "train") for role in ("train", "val", "test")
            )
            trainer.fit(model, train, val)
            trainer.validate(model, val, ckpt_path="best")
            trainer.test(model, test, ckpt_path="best")
            rows += [{"arm": arm, "fold": fold, **row} for row in model.rows]
    results = pd.DataFrame(rows)
    results.to_csv(output / "cases.csv", index=False)
    means = results[results["stage"] == "test"].groupby(["fold", "arm"])[["dice", "hd95_mm"]].mean()
    means.to_html(output / "report.html")
    means["dice"].unstack().plot.bar().figure.savefig(output / "dice.pdf")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
