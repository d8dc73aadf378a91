# The robust recipe on brain MRI, on the folds of `brain_lgg` and in fewer steps. Give --data a manifest.
extends: robust
data.spacing: [2.5, 2.5, 5.0]
data.patch: [64, 64, 32]
data.scaling: tissue  # these are different sequences, not phases of one
data.augmentation.per_channel: true
data.augmentation.stand_in: 1  # a few cases repeat FLAIR for a missing sequence
model.network.channels: [16, 32, 64, 96, 96]
model.warmup_epochs: 5
model.surest_parts: true  # every patient has a glioma
trainer.max_epochs: 110
trainer.check_val_every_n_epoch: 110  # six validation cases choose worse than the last epoch
