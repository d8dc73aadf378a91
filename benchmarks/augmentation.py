"""Augmentation beside the training step that it adds to, in each shipped recipe that has it."""

from collections.abc import Iterator
from pkgutil import resolve_name

import torch

from benchmarks.network import DEVICE, GPU, stepper
from benchmarks.timing import Row, compare
from medshift.models import Segmentation
from medshift.models.muon import Muon
from medshift.study.experiment import load_experiment


def measure() -> Iterator[Row]:
    return map(_recipe, ["robust", "brain_lgg_robust"])


def _recipe(name: str) -> Row:
    config = load_experiment(name).arm_config("robust")
    data, settings = config["data"]["init_args"], config["model"]["init_args"]
    network = _built(settings["network"], in_channels=3, out_channels=2)
    model, augmentation = Segmentation(network, _built(settings["loss"])), _built(data["augmentation"])
    inputs = torch.rand(data["batch_size"], 3, *data["patch"], device=DEVICE)
    batch = {"inputs": inputs, "target": (inputs[:, :1] > 0.99).byte()}
    optimizer = Muon(model.to(DEVICE), settings["muon_lr"], settings["lr"], settings["weight_decay"])
    step = stepper(model, lambda: model.training_loss(batch), optimizer)

    def augment() -> None:
        augmentation(**batch)
        if GPU:
            torch.cuda.synchronize()

    for _ in range(3):
        augment(), step()
    shape = "x".join(map(str, inputs.shape))
    return compare(f"Augmentation in {name}, {shape}", augment, step, 9, 3.33, "Its step")


def _built(section: dict, **linked: int) -> torch.nn.Module:
    return resolve_name(section["class_path"])(**section["init_args"], **linked)
