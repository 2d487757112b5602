# @package _global_
# A ResNet-18 tuned end to end, with live augmentation.
defaults:
  - /vision_uq_schema@loss: pose_loss
  - /vision_uq_schema@calibration: pose_calibration
  - override /model: resnet_pooled
  - _self_

input: {short_side: 168}
augment: {colour: 0.2, turn_degrees: 4}
train: {steps: 800, batch_size: 12, learning_rate: 1e-3, weight_decay: 0.05, clip_gradient: 1.0, validations: 4, recompute_batch_norm: true}
