# How much splitting by image flatters a model: five folds by patient beside five by image, which is leaky.
extends: breakhis
protocols:
  kfold: {within: magnification, k: 5, seed: 0}
  kfold_by_image: {within: magnification, k: 5, seed: 0}
demo:  # one magnification's worth of runs
  protocols.kfold: {within: null, k: 3}
  protocols.kfold_by_image: {within: null, k: 3}
