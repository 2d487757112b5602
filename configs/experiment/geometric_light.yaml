# @package _global_
# The geometric model for small computers.
defaults:
  - geometric
  - override /model: geometric_light
  - _self_
