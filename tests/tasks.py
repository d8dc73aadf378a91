"""A tiny hand-written config for each LightningModule, with 5 test cases in one fold and 1 in another."""

import pandas as pd

from medshift.cohorts.datasets import read_download
from medshift.cohorts.manifest import write_manifest
from medshift.phantoms.breakhis import write_breakhis
from medshift.phantoms.cmmd import write_cmmd
from medshift.phantoms.mama_mia import write_mama_mia
from medshift.study.merge import with_init_args
from medshift.yamlfiles import write_yaml

_BACKBONE = {"backbone": "resnet10t", "weights": "random"}
_TILES = {"class_path": "medshift.datamodules.HistologyDataModule", "size": [32, 32], "batch_size": 2}
TASKS = {
    "segmentation": (
        "mama_mia",
        {"class_path": "medshift.datamodules.VolumeDataModule", "spacing": [4, 4, 4], "patch": [16, 16, 16]},
        {
            "class_path": "medshift.models.Segmentation",
            "network": {
                "class_path": "monai.networks.nets.UNet",
                "spatial_dims": 3,
                "channels": [4, 8],
                "strides": [2],
                "dropout": 0.1,
            },
            "loss": {"class_path": "monai.losses.DiceLoss", "softmax": True, "to_onehot_y": True},
        },
    ),
    "classification": (
        "cmmd",
        {"class_path": "medshift.datamodules.MammographyDataModule", "size": [64, 32], "batch_size": 2},
        {
            "class_path": "medshift.models.Classification",
            "network": {"class_path": "medshift.networks.MammoDG", "width": 16, **_BACKBONE},
        },
    ),
    "fusion": (
        "breakhis",
        _TILES,
        {
            "class_path": "medshift.models.Fusion",
            "network": {"class_path": "medshift.networks.TopoCNN", "conv_width": 8, **_BACKBONE},
        },
    ),
    "boosting": ("breakhis", _TILES, {"class_path": "medshift.models.Boosting", "trees": 5}),
}
_PHANTOMS = {
    "mama_mia": lambda folder: write_mama_mia(folder, 0, {"DUKE": 12}),
    "cmmd": lambda folder: write_cmmd(folder, 0, 24),
    "breakhis": lambda folder: write_breakhis(folder, 0, patients=12, images=1),
}


def write_configs(folder):
    """Each task's config file, by name."""
    for dataset, write in _PHANTOMS.items():
        (root := folder / dataset).mkdir()
        write(root)
        cases = read_download(dataset, root, {}).manifest.drop_duplicates("patient_id")
        if "label" in cases:  # classes in turn, so that every role has both
            cases = cases.iloc[cases.groupby("label").cumcount().argsort(kind="stable")]
        write_manifest(cases[:12], root / "manifest.csv")
        rows = cases[:12].assign(protocol="mine", role=["train"] * 4 + ["val"] * 3 + ["test"] * 5)
        splits = pd.concat([rows.assign(fold="five"), rows[:8].assign(fold="one")])
        splits[["protocol", "fold", "case_id", "role"]].to_csv(root / "splits.csv", index=False)
    for name, (dataset, data, model) in TASKS.items():
        files = {table: f"../{dataset}/{table}.csv" for table in ("manifest", "splits")}
        sections = {"data": {**data, **files, "fold": "five", "cache_dir": "../cache"}, "model": model}
        trainer = {"max_epochs": 2, "accelerator": "cpu", "precision": 32, "enable_progress_bar": False}
        write_yaml(
            {**with_init_args(sections), "trainer": trainer, "wandb": {"mode": "off"}},
            folder / name / "config.yaml",
        )
    return {name: folder / name / "config.yaml" for name in TASKS}
