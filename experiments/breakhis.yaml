# Topology alone (TopOC-1), a CNN alone and their fusion (TopOC-CNN): by patient, at each magnification.
dataset: breakhis
protocols:
  random: {within: magnification, test_share: 0.3, val_share: 0.15, seed: 0}
seeds: [0]
arms:
  topology: {data.images: false, model: {class_path: medshift.models.Boosting}}
  cnn: {data.topology: null}
  fusion: {}
data:
  class_path: medshift.datamodules.BreakHisDataModule
  init_args:
    size: [224, 224]
    batch_size: 64
    topology: {kind: betti, grid: fixed, length: 400}
model:
  class_path: medshift.models.Fusion
  init_args:
    network:
      class_path: medshift.networks.TopoCNN
      init_args: {backbone: densenet121.ra_in1k, weights: imagenet, frozen: true}
    lr: 1.0e-3
trainer: {max_epochs: 100}

# Applies only without --data, on the synthetic cohort.
demo:
  data.size: [96, 96]
  data.batch_size: 16
  model.network.backbone: resnet18.a1_in1k
  trainer.max_epochs: 10
