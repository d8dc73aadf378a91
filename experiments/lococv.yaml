# Balanced leave-one-center-out tumour segmentation on MAMA-MIA, 1ch against 3ch, at full size.
dataset: mama_mia
merge_centers: {ISPY1: ISPY2}  # the paper's three centers
protocols:
  lococv: {by: center_id, val_share: 0.15, seed: 0}
seeds: [0]
arms:
  1ch: {data.channels: [img_path]}
  3ch: {data.channels: [pre_path, img_path, late_path]}
data:
  class_path: medshift.datamodules.MamaMiaDataModule
  init_args: {spacing: [2.0, 0.8, 0.8], patch: [128, 128, 128], batch_size: 1}
model:
  class_path: medshift.models.Segmentation
  init_args:
    network:
      class_path: monai.networks.nets.UNet
      init_args:
        spatial_dims: 3
        channels: [16, 32, 64, 128, 256]
        strides: [2, 2, 2, 2]
        num_res_units: 2
        norm: instance
    loss:
      class_path: monai.losses.DiceFocalLoss
      init_args:
        softmax: true
        to_onehot_y: true
        include_background: false
        lambda_dice: 0.7
        lambda_focal: 0.3
        gamma: 2.0
    lr: 3.0e-4
    weight_decay: 1.0e-4
    warmup_epochs: 10
    min_lr: 1.0e-6
    overlap: 0.5
trainer: {max_epochs: 200, gradient_clip_val: 1.0}

# Applies only without --data, on the synthetic cohort.
demo:
  data.spacing: [2.5, 2.5, 2.5]
  data.patch: [32, 32, 32]
  model.network.channels: [16, 32, 64]
  model.network.strides: [2, 2]
  model.lr: 3.0e-3
  model.warmup_epochs: 1
  trainer.max_epochs: 12
