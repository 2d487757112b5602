# Pose: patch votes on a small network without pretrained weights.
defaults:
  - /vision_uq_schema@_here_: patch_votes
  - _self_

pretrained: false
encoder:
  name: small
  outputs: [layer3]
  tune_from: stem
width: 128
