# @package _global_
# The default recipe for photos with poses.
defaults:
  - /vision_uq_schema@loss: pose_loss
  - /vision_uq_schema@calibration: pose_calibration
  - override /model: dinov2_votes
  - _self_

data: {folds: 4}
input: {short_side: 224}
augment: {colour: 0.1, turn_degrees: 6}
cache: {views: 4}
calibration: {by_novelty: true}
train: {steps: 1500, batch_size: 64, learning_rate: 2e-3, weight_decay: 0.05, clip_gradient: 1.0, validations: 4}
