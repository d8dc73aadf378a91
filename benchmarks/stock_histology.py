"""TopOC-CNN as a plain script: gudhi's diagrams once, and the frozen backbone run in every epoch.

`python -m benchmarks.stock_histology MANIFEST SPLITS OUTPUT EPOCHS`. Only the network is medshift's, so
that both sides train the same one. Decoded images and vectors stay in memory.
"""

import sys
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import torch
from gudhi.sklearn.cubical_persistence import CubicalPersistence
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from sklearn import metrics
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from medshift.networks import TopoCNN
from medshift.training.precision import best_precision

LEVELS = np.linspace(0, 255, 50).astype(int)


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network, self.seen = TopoCNN(3, 2, 400, weights="random", dropout=0), []

    def training_step(self, batch, _):
        images, vectors, labels = batch
        loss = torch.nn.functional.cross_entropy(self.network(images / 255, vectors), labels)
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, _):
        self.seen.append((self.network(batch[0] / 255, batch[1]).softmax(1)[:, 1], batch[2]))

    def on_validation_epoch_end(self):
        self.scores, labels = (torch.cat(part).cpu().numpy() for part in zip(*self.seen, strict=True))
        self.log("balanced_accuracy", metrics.balanced_accuracy_score(labels, self.scores > 0.5))
        self.seen.clear()

    test_step, on_test_epoch_end = validation_step, on_validation_epoch_end

    def configure_optimizers(self):
        return torch.optim.Adam([weight for weight in self.parameters() if weight.requires_grad], 1e-3)


def betti_curve(bars: np.ndarray, levels: np.ndarray) -> np.ndarray:
    born, dead = (np.searchsorted(np.sort(ends), levels, side="right") for ends in bars.T)
    return born - dead


def prepared(path: str) -> tuple[np.ndarray, np.ndarray]:
    image = Image.open(path).convert("RGB")
    planes = [np.asarray(plane, float) for plane in (image.convert("L"), *image.split())]
    diagrams = CubicalPersistence(homology_dimensions=[0, 1], n_jobs=-1).fit_transform(planes)
    vector = np.concatenate([betti_curve(bars, LEVELS) for pair in diagrams for bars in pair])
    return np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR)).transpose(2, 0, 1), vector


def main(manifest: Path, splits: Path, output: Path, epochs: int) -> None:
    cases = pd.read_csv(manifest).merge(pd.read_csv(splits)).sort_values("case_id")
    images, vectors = map(np.stack, zip(*map(prepared, cases["img_path"]), strict=True))
    vectors = StandardScaler().fit(vectors[cases["role"] == "train"]).transform(vectors).astype(np.float32)
    columns = images, vectors, (cases["label"] == "malignant").to_numpy(int)

    def loader(role: str) -> DataLoader:
        dataset = TensorDataset(*(torch.from_numpy(column[cases["role"] == role]) for column in columns))
        return DataLoader(dataset, 64, sampler=DistributedSampler(dataset, 1, 0, shuffle=role == "train"))

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        devices=1,
        max_epochs=epochs,
        precision=best_precision("auto"),
        num_sanity_val_steps=0,
        logger=lightning.pytorch.loggers.CSVLogger(output, name=None, version="log"),
        callbacks=ModelCheckpoint(monitor="balanced_accuracy", mode="max", save_last=True),
    )
    trainer.fit(model := Model(), loader("train"), loader("val"))
    trainer.validate(model, loader("val"), ckpt_path="best")
    trainer.test(model, loader("test"), ckpt_path="best")
    tested = cases[cases["role"] == "test"].assign(score=model.scores)
    tested.to_csv(output / "cases.csv", index=False)
    display = metrics.RocCurveDisplay.from_predictions(tested["label"], model.scores, pos_label="malignant")
    display.figure_.savefig(output / "roc.pdf")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
