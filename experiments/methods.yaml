# Three generalisation methods against plain training, all on the same center-balanced batches.
extends: lococv
seeds: [0, 1, 2]
data.channels: [pre_path, img_path, late_path]
data.batch_size: 2
data.balance_domains: true
arms:
  plain: {}
  mixstyle:
    model.method:
      class_path: medshift.methods.MixStyle
      init_args: {layers: [model.0, model.1.submodule.0]}  # the first two encoder stages
  coral:
    model.method:
      class_path: medshift.methods.Coral
      init_args: {layers: [model.1.submodule]}  # the decoder's last wide feature map
  group_dro:
    model.method: {class_path: medshift.methods.GroupDRO}
demo:
  seeds: [0]
