"""One LightningDataModule a modality, and a preset of it for each dataset."""

from medshift.datamodules.cohort import CohortDataModule
from medshift.datamodules.mama_mia import MamaMiaDataModule
from medshift.datamodules.volumes import VolumeDataModule

__all__ = ["CohortDataModule", "MamaMiaDataModule", "VolumeDataModule"]
