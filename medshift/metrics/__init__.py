"""Measures and their statistics, in NumPy. The torchmetrics are in `medshift.metrics.torchmetric`."""

from medshift.metrics.segmentation import hd95, segmentation_measures
from medshift.metrics.summary import paired_differences, summarise

__all__ = ["hd95", "paired_differences", "segmentation_measures", "summarise"]
