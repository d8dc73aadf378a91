# Benign or malignant, per breast, on seen and unseen domains. It runs with whichever are present.
dataset: mammography
protocols:
  seen_unseen: {unseen: [INbreast, TOMMY2], test_share: 0.2, val_share: 0.15, seed: 0}
seeds: [0]
arms:
  single_view: {}
  multi_view: {model.network.as_class: medshift.networks.MultiView}
  mammodg_style: {model.network.as_class: medshift.networks.MammoDG}
data:
  class_path: medshift.datamodules.MammographyDataModule
  init_args: {size: [512, 512], batch_size: 12}
model:
  class_path: medshift.models.Classification
  init_args:
    network:
      class_path: medshift.networks.SingleView
      init_args: {backbone: resnet18.a1_in1k, weights: imagenet}
    lr: 5.0e-4
trainer: {max_epochs: 50}

# Applies only without --data, on the synthetic cohort.
demo:
  data.size: [96, 64]
  trainer.max_epochs: 4
