"""MAMA-MIA breast DCE-MRI."""

from dataclasses import dataclass
from typing import ClassVar

from medshift.datamodules.volumes import VolumeDataModule


@dataclass(eq=False, kw_only=True)
class MamaMiaDataModule(VolumeDataModule):
    """Volumes with the LoCoCV paper's spacing and patch. `manifest` may be the download's folder."""

    spacing: tuple[float, float, float] = (2.0, 0.8, 0.8)
    patch: tuple[int, int, int] = (128, 128, 128)

    dataset: ClassVar[str | None] = "mama_mia"
