# The mammography models with each domain held out in turn, using every case.
extends: mammography
merge_centers: {TOMMY1: TOMMY, TOMMY2: TOMMY}  # one source
protocols:
  lococv: {by: center_id, balance: false, val_share: 0.15, seed: 0}
