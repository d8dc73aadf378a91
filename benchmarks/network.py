"""A training step and sliding-window inference, on the device and in the precision that a study would use."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from monai.inferers import sliding_window_inference

from benchmarks.stock_mri import GPU, PATCH, PRECISION, network_and_loss
from benchmarks.timing import Row, compare
from medshift.imaging.grid import Grid
from medshift.imaging.volumes import Source
from medshift.models import Segmentation

DEVICE, DUKE = "cuda" if GPU else "cpu", (175, 437, 220)
MIXED = PRECISION != "32-true"
autocast = torch.autocast(DEVICE, torch.float16 if PRECISION == "16-mixed" else torch.bfloat16, MIXED)


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    network, loss = network_and_loss(3)
    model = Segmentation(copy.deepcopy(network.to(DEVICE)), loss).to(DEVICE)
    yield _inference(model, network)
    yield _step(model, network)


def _inference(model: Segmentation, network: torch.nn.Module) -> Row:
    volume, grid = torch.rand(1, 3, *DUKE, device=DEVICE), Grid(DUKE, np.eye(4))
    batch = {"inputs": volume, "window": torch.tensor([PATCH]), "source": [Source(grid, grid, 0)]}

    @torch.inference_mode()
    @autocast
    def ours() -> np.ndarray:
        return model.predict_step(batch, 0)[0]

    @torch.inference_mode()
    @autocast
    def monai() -> np.ndarray:
        logits = sliding_window_inference(volume, PATCH, 4 if GPU else 1, network, 0.5)[0]
        return (logits[1] > logits[0]).cpu().numpy()  # far quicker than argmax

    assert (ours() == monai()).mean() > (0.99 if MIXED else 0.9999)
    return compare("Sliding windows, 3x175x437x220", ours, monai, 3, 2)


def _step(model: Segmentation, network: torch.nn.Module) -> Row:
    inputs = torch.rand(1, 3, *PATCH, device=DEVICE)
    batch = {"inputs": inputs, "target": (inputs[:, :1] > 0.99).byte()}

    adamw = partial(torch.optim.AdamW, lr=3e-4, weight_decay=1e-4)
    ours = stepper(model, lambda: model.training_loss(batch), adamw(model.parameters(), fused=True))
    monai = stepper(
        network, lambda: model.loss(network(inputs).float(), batch["target"]), adamw(network.parameters())
    )
    for _ in range(3):
        np.testing.assert_allclose(ours(), monai(), rtol=1e-2 if MIXED else 1e-4)
    return compare("Training step, 3x128^3", ours, monai, 11, 2)


def stepper(module: torch.nn.Module, loss_of: Callable, optimizer: torch.optim.Optimizer) -> Callable:
    def step() -> float:
        optimizer.zero_grad()
        with autocast:
            loss = loss_of()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step
