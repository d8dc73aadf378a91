"""One LightningModule a task."""

from medshift.models.segmentation import Segmentation
from medshift.models.task import Task

__all__ = ["Segmentation", "Task"]
