# A check that views are really fused. The synthetic label is the exclusive-or of a mark in each view.
extends: mammography
phantom: mammography_xor
data.size: [96, 64]
trainer.max_epochs: 6
