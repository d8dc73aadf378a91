# The mammography models with each domain held out in turn. TOMMY's halves are held out together.
extends: mammography
protocols:
  lococv: {by: center_id, val_share: 0.15, seed: 0}
