# A domain shift: train on whole slides, and test on them and on tissue microarrays.
extends: ubc_ocean
protocols:
  seen_unseen: {unseen: [TMA], test_share: 0.2, val_share: 0.15, seed: 0}
