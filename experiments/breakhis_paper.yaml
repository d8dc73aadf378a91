# The paper's 70/30 split by image, which is leaky, with its authors' grid.
extends: breakhis
protocols:
  by_image: {within: magnification, test_share: 0.3, seed: 0}
data.topology.grid: per_image
