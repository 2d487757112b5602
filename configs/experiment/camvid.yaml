# @package _global_
# CamVid at 480x360 with the default recipe.
defaults:
  - segmentation
  - _self_

# The val frames are seven seconds of one video, so more of them would add only time.
calibration: {frames: 34}
