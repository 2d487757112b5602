# @package _global_
# The default recipe for photos with masks.
defaults:
  - /vision_uq_schema@loss: segmentation_loss
  - /vision_uq_schema@calibration: segmentation_calibration
  - override /model: dinov2_decoder
  - _self_

input: {short_side: 360}
augment: {flip: true, zoom: [0.9, 1.5], colour: 0.3}
cache: {views: 2, half: true}
loss: {lovasz: 1.0, weight_power: 0.1}
train: {steps: 1800, batch_size: 4, learning_rate: 8e-3, weight_decay: 0.05, validations: 3}
