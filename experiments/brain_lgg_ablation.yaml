# `brain_lgg_robust` with one group of its training changes undone. Give --data a manifest.
extends: brain_lgg_robust
arms:
  no_scaling_or_augmentation: {data.scaling: percentiles, data.augmentation: null}
  no_muon: {model.muon_lr: null}
