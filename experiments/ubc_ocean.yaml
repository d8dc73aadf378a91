# Five ovarian cancer subtypes. The competition's slides are tiled, and split by slide.
extends: breakhis
dataset: ubc_ocean
tiling: {size: 224, objective: 20, max_tiles: 100}
protocols:
  random: {test_share: 0.2, val_share: 0.12, seed: 0}
data.as_class: medshift.datamodules.UbcOceanDataModule
demo:
  tiling.size: 64
