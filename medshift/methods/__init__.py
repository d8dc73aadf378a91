"""Generalisation methods: each works with every task, and is chosen in YAML as `model.method`."""

from medshift.methods.base import Method
from medshift.methods.coral import Coral
from medshift.methods.group_dro import GroupDRO
from medshift.methods.mixstyle import MixStyle

__all__ = ["Coral", "GroupDRO", "Method", "MixStyle"]
