"""Classification networks: plain modules on any timm backbone, chosen in YAML by `class_path`."""

from medshift.networks.backbone import Backbone
from medshift.networks.mammodg import MammoDG
from medshift.networks.topocnn import TopoCNN
from medshift.networks.views import MultiView, SingleView

__all__ = ["Backbone", "MammoDG", "MultiView", "SingleView", "TopoCNN"]
