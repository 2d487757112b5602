# @package _global_
# CamVid at 480x360 with the default recipe.
defaults:
  - segmentation
  - _self_
