# @package _global_
# One scene of 7-Scenes with the default recipe.
defaults:
  - relocalisation
  - _self_
