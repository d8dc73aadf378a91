# LoCoCV trained on each scan's central crop, as the paper describes. The crop can miss the tumour.
extends: lococv
data.crop: center
