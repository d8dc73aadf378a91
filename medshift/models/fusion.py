"""TopOC-CNN: a CNN's features fused with persistence vectors."""

from typing import Literal

import torch

from medshift.datamodules import CohortDataModule, HistologyDataModule
from medshift.errors import InputError, some
from medshift.methods import Method
from medshift.models.classification import Classification, Monitor
from medshift.models.task import Batch


class Fusion(Classification):
    """Standardises the vectors by the training cases alone, and has a frozen backbone's features cached.

    Args:
        network: Like `medshift.networks.TopoCNN`: it has a `vector_length` and optionally a `frozen_stage`,
            and takes `(inputs, vectors, features)`. With `data.topology: null` it is the CNN alone.
        lr: Adam's rate.
        weight_decay: Adam's weight decay.
        monitor: The validation measure that picks the checkpoint.
        threshold: With null, the likeliest class is predicted. `youden` takes one from the validation cases.
        method: A generalisation method, or null for plain training.
    """

    vector_mean: torch.Tensor
    vector_sd: torch.Tensor

    def __init__(
        self,
        network: torch.nn.Module,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        monitor: Monitor = "balanced_accuracy",
        threshold: Literal["youden"] | float | None = None,
        method: Method | None = None,
    ) -> None:
        super().__init__(network, lr, weight_decay, monitor, threshold, method)
        if not isinstance(length := getattr(network, "vector_length", None), int):
            raise InputError(
                f"Fusion needs a network with a vector_length, and {type(network).__name__} has none. "
                "Use medshift.models.Classification for a network of images alone."
            )
        self.register_buffer("vector_mean", torch.zeros(length))
        self.register_buffer("vector_sd", torch.ones(length))

    def attach(self, data: CohortDataModule) -> None:
        if not (isinstance(data, HistologyDataModule) and data.images):
            raise InputError("Fusion needs a HistologyDataModule with images: true.")
        data.frozen_stage = getattr(self.network, "frozen_stage", None)
        cached = set(data.frozen_stage.modules()) if data.frozen_stage else set()
        if frozen := [name for name, layer in self.method_layers.items() if layer in cached]:
            raise InputError(
                f"The layer {some(frozen)} is frozen, so no method can act on it. Name a later one in "
                "model.method.layers, or set model.network.frozen to false."
            )
        super().attach(data)

    def on_fit_start(self) -> None:
        if len(self.vector_mean):
            if not isinstance(self.data, HistologyDataModule):
                raise InputError("Fusion scales its vectors from a HistologyDataModule. Pass one to fit.")
            vectors = torch.from_numpy(self.data.vectors(self.data.rows("train"))).double()
            self.vector_mean.copy_(vectors.mean(dim=0))
            self.vector_sd.copy_(vectors.std(dim=0, correction=0))
            self.vector_sd[self.vector_sd < 1e-8] = 1

    def forward(
        self,
        inputs: torch.Tensor | None,
        vectors: torch.Tensor | None = None,
        features: torch.Tensor | None = None,
    ) -> torch.Tensor:
        scaled = (
            None
            if vectors is None or not len(self.vector_mean)
            else (vectors - self.vector_mean) / self.vector_sd
        )
        return self.network(inputs, scaled, features)

    def logits(self, batch: Batch) -> torch.Tensor:
        return self(batch.get("inputs"), batch.get("vectors"), batch.get("features"))
