# @package _global_
# CamVid at 480x360, as accurately as an hour on two cores allows.
defaults:
  - segmentation
  - _self_

# CamVid's val frames come from a training video and are easy, so they would make the model too sure.
data: {use_val: false, holdout: 0.09, holdout_run: 8}
model:
  encoder: {name: dinov2-base, patch_stride: 12, dropout_after: [block12]}
  widths: [128, 96, 48]
  decoder_dropout: 0.05
  dropout_levels: null
  coarse_statistics: false
  mirror: true
augment: {zoom: [0.8, 1.4]}
cache: {views: 2, memory_gb: 6}
train: {steps: 3500, validations: 2}
