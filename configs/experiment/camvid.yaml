# @package _global_
# CamVid at 480x360 with the default recipe.
defaults:
  - segmentation
  - _self_

# The val split is seven seconds of one video, so five runs of training frames calibrate. This share gives them 60.
data: {holdout: 0.19}
