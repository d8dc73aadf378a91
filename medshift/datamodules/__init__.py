"""One LightningDataModule a modality, and a preset of it for each dataset."""

from medshift.datamodules.cohort import CohortDataModule
from medshift.datamodules.histology import BreakHisDataModule, HistologyDataModule, UbcOceanDataModule
from medshift.datamodules.mama_mia import MamaMiaDataModule
from medshift.datamodules.mammography import (
    CbisDdsmDataModule,
    CmmdDataModule,
    InbreastDataModule,
    MammographyDataModule,
    TommyDataModule,
)
from medshift.datamodules.volume_augmentation import VolumeAugmentation
from medshift.datamodules.volumes import VolumeDataModule

__all__ = [
    "BreakHisDataModule",
    "CbisDdsmDataModule",
    "CmmdDataModule",
    "CohortDataModule",
    "HistologyDataModule",
    "InbreastDataModule",
    "MamaMiaDataModule",
    "MammographyDataModule",
    "TommyDataModule",
    "UbcOceanDataModule",
    "VolumeAugmentation",
    "VolumeDataModule",
]
