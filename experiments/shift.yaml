# The shift penalty: each held-out center beside a control of the same size that has seen k of its patients.
extends: lococv
protocols:
  shift: {by: center_id, val_share: 0.15, seed: 0, k: null}
seeds: [0, 1, 2]

# Applies only without --data, after lococv's, on a synthetic cohort with a planted shift.
demo:
  phantom: mama_mia_shifted
  arms:
    3ch: {data.channels: [pre_path, img_path, late_path]}
