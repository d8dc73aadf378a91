# The paper's tiles in their own training and test folders, which is leaky, with its authors' grid.
extends: ubc_ocean
phantom: ubc_ocean_tiles
protocols:
  by_image: {seed: 0}
data.topology.grid: per_image
