# The robust recipe on brain MRI, on the folds of `brain_lgg` and in fewer steps. Give --data a manifest.
extends: robust
data.spacing: [2.5, 2.5, 5.0]
data.patch: [64, 64, 32]
data.scaling: tissue  # these are different sequences, not phases of one
data.augmentation.per_channel: true
model.network.channels: [16, 32, 64, 96, 96]
model.warmup_epochs: 5
model.keep_largest: true  # a glioma is usually one mass, unlike a breast tumour
trainer.max_epochs: 110
