# @package _global_
# A ResNet-18 tuned end to end, with live augmentation.
defaults:
  - /vision_uq_schema@loss: segmentation_loss
  - /vision_uq_schema@calibration: segmentation_calibration
  - override /model: resnet_decoder
  - _self_

input: {short_side: 360}
augment: {flip: true, zoom: [0.8, 1.5], colour: 0.3}
train: {steps: 800, batch_size: 4, learning_rate: 2e-3, encoder_rate: 0.4, weight_decay: 0.05, validations: 3}
