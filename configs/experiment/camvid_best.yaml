# @package _global_
# CamVid at 480x360, as accurately as an hour or so on two cores allows.
defaults:
  - segmentation
  - _self_

model:
  encoder: {patch_stride: 10}
