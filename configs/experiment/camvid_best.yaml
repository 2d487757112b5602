# @package _global_
# CamVid at 480x360, as accurately as an hour on two cores allows.
defaults:
  - segmentation
  - _self_

# CamVid's val frames come from a training video and are easy, so they would make the model too sure.
data: {use_val: false, holdout: 0.09, holdout_run: 8}
model:
  encoder: {patch_stride: 10, dropout: 0.1}
  widths: [128, 96, 48]
  decoder_dropout: 0.05
augment: {flip: true, zoom: [0.8, 1.4], colour: 0.3}
cache: {views: 4, half: true, memory_gb: 8}
loss: {lovasz: 1.0, weight_power: 0.1}
train: {steps: 6000, batch_size: 4, learning_rate: 8e-3, weight_decay: 0.05, validations: 2}
