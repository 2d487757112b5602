# @package _global_
# Segmentation of the rendered street, from scratch.
defaults:
  - /vision_uq_schema@loss: segmentation_loss
  - /vision_uq_schema@calibration: segmentation_calibration
  - override /model: small_decoder
  - _self_

data: {street: true}
input: {short_side: 144}
augment: {flip: true, zoom: [1.0, 1.3], colour: 0.15}
loss: {pixels: 4096}
train: {steps: 500, batch_size: 8, learning_rate: 6e-3, validations: 3}
