# @package _global_
# Bayesian SegNet-Basic on its published schedule, which wants a GPU.
defaults:
  - camvid_segnet
  - override /model: segnet_basic
  - _self_

train: {steps: 10000, learning_rate: 0.1, validations: 10}
