# Segmentation: the published Bayesian SegNet-Basic.
defaults:
  - /vision_uq_schema@_here_: segnet_basic
  - _self_
