# Segmentation: the published Bayesian SegNet.
defaults:
  - /vision_uq_schema@_here_: segnet
  - _self_
