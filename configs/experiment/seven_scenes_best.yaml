# @package _global_
# The geometric relocaliser, for any scene with known intrinsics. It builds a map and takes no gradient steps.
defaults:
  - /vision_uq_schema@loss: pose_loss
  - /vision_uq_schema@calibration: pose_calibration
  - override /model: geometric
  - _self_

input: {short_side: 224}
