# @package _global_
# Bayesian SegNet-Basic's published layers and dropout at half size, on a short schedule that a CPU can finish.
defaults:
  - camvid_segnet_basic
  - _self_

input: {short_side: 180}
augment: {flip: true, zoom: [1.0, 1.4], colour: 0.2}
loss: {class_weights: power, weight_power: 0.3, lovasz: 1.0, pixels: 16384}
train:
  steps: 3000
  optimiser: adamw
  learning_rate: 2e-3
  weight_decay: 0.05
  schedule: cosine
  validations: 5
