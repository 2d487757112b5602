# @package _global_
# The default recipe, never taught people, so that evaluation shows whether uncertainty finds them.
defaults:
  - camvid
  - _self_

data: {hidden_classes: [pedestrian, bicyclist]}
