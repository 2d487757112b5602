# @package _global_
# Bayesian SegNet on its published schedule, which wants a GPU.
defaults:
  - /vision_uq_schema@loss: segmentation_loss
  - /vision_uq_schema@calibration: segmentation_calibration
  - override /model: segnet
  - _self_

input: {short_side: 360}
loss: {class_weights: median_frequency, pixels: null}
train:
  steps: 60000
  batch_size: 4
  optimiser: sgd
  learning_rate: 1e-3
  weight_decay: 5e-4
  schedule: constant
  validations: 60
  recompute_batch_norm: true
