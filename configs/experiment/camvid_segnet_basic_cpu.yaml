# @package _global_
# Bayesian SegNet-Basic's published layers and dropout at half size, on a short schedule that a CPU can finish.
defaults:
  - camvid_segnet_basic
  - _self_

input: {short_side: 180}
augment: {flip: true, zoom: [1.0, 1.3], colour: 0.2}
loss: {class_weights: power, weight_power: 0.3, lovasz: 1.0, pixels: 16384}
train:
  steps: 1500
  optimiser: muon
  learning_rate: 3e-3
  weight_decay: 0.1
  schedule: cosine
  validations: 4
calibration: {samples: 10}
