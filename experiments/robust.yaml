# A recipe meant to lose less at an unseen center, on the folds of `lococv`. Not yet measured on MAMA-MIA.
extends: lococv
arms:
  robust: {}
data.channels: [pre_path, img_path, late_path]
data.spacing: [1.0, 1.0, 1.0]
data.scaling: shared_tissue
data.batch_size: 2
data.tumour_share: 0.67
data.augmentation:
  class_path: medshift.datamodules.VolumeAugmentation
  init_args: {per_channel: false}
model.loss:
  class_path: monai.losses.DiceCELoss
  init_args: {softmax: true, to_onehot_y: true, include_background: false}
model.lr: 4.0e-3
model.muon_lr: 1.0e-2
model.weight_decay: 0.03
model.blend: gaussian
model.mirror: true
trainer.check_val_every_n_epoch: 10
