# @package _global_
# One scene of 7-Scenes with the geometric model.
defaults:
  - geometric
  - _self_
