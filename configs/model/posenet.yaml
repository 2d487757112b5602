# Pose: the published Bayesian PoseNet.
defaults:
  - /vision_uq_schema@_here_: posenet
  - _self_
