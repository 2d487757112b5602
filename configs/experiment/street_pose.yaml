# @package _global_
# Relocalisation in the rendered street, from scratch.
defaults:
  - /vision_uq_schema@loss: pose_loss
  - /vision_uq_schema@calibration: pose_calibration
  - override /model: small_votes
  - _self_

data: {street: true, holdout_run: 8}
input: {short_side: 96}
augment: {colour: 0.1, turn_degrees: 4}
train: {steps: 1000, batch_size: 16, learning_rate: 4e-3, clip_gradient: 1.0, validations: 3}
