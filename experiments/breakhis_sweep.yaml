# The vector's length and the backbone. Choose between them on validation cases, with --no-test.
extends: breakhis
arms:
  topology_50: {data.topology.length: 50, data.images: false, model: &trees {class_path: medshift.models.Boosting}}
  topology_100: {data.topology.length: 100, data.images: false, model: *trees}
  topology_200: {data.topology.length: 200, data.images: false, model: *trees}
  topology_400: {data.images: false, model: *trees}
  densenet121_50: {data.topology.length: 50}
  densenet121_100: {data.topology.length: 100}
  densenet121_200: {data.topology.length: 200}
  densenet121_400: {}
  vgg16_400: {model.network.backbone: vgg16.tv_in1k}
  efficientnet_b0_400: {model.network.backbone: efficientnet_b0.ra_in1k}
demo:
  protocols.random.within: null
  model.network.backbone: densenet121.ra_in1k
