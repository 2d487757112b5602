# @package _global_
# Bayesian PoseNet on its published schedule, which wants a GPU. Outdoors, beta is 250 to 2000.
defaults:
  - /vision_uq_schema@loss: pose_loss
  - /vision_uq_schema@calibration: pose_calibration
  - override /model: posenet
  - _self_

input: {short_side: 256, crop: 224}
loss: {beta: 500, in_data_units: true}
train:
  steps: 120000
  batch_size: 64
  optimiser: adagrad
  learning_rate: 1e-3
  weight_decay: 0.5
  schedule: constant
  validations: 48
  recompute_batch_norm: true
