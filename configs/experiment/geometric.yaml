# @package _global_
# A map of your own scene, from photos with poses and intrinsics. It takes no gradient steps.
defaults:
  - /vision_uq_schema@loss: pose_loss
  - /vision_uq_schema@calibration: pose_calibration
  - override /model: geometric
  - _self_

data: {folds: 2, use_all: true}
input: {short_side: 224}
