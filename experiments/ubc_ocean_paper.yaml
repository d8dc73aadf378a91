# The paper's tiles in their own training and test folders, which is leaky, with its authors' grid.
extends: ubc_ocean
protocols:
  by_image: {seed: 0}
data.topology.grid: per_image
