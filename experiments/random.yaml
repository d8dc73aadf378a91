# The paper's in-distribution baseline: one split by patient, with all centers on every side.
extends: lococv
protocols:
  random: {by: center_id, sizes: [1054, 200, 200], seed: 0}
demo:
  protocols.random.sizes: null
