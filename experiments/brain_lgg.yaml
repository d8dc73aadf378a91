# The same study on brain MRI from three hospitals. Give --data a manifest.
extends: lococv
data.spacing: [2.5, 2.5, 5.0]
data.patch: [96, 96, 32]
trainer.max_epochs: 60
