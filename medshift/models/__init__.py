"""One LightningModule a task."""

from medshift.models.boosting import Boosting
from medshift.models.classification import Classification
from medshift.models.fusion import Fusion
from medshift.models.segmentation import Segmentation
from medshift.models.task import Task

__all__ = ["Boosting", "Classification", "Fusion", "Segmentation", "Task"]
