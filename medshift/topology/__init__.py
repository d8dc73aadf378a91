"""Persistence vectors of images."""

from medshift.topology.betti import betti_curves
from medshift.topology.persistence import diagrams
from medshift.topology.vectors import Vectoriser, channels

__all__ = ["Vectoriser", "betti_curves", "channels", "diagrams"]
