# Pose: a ResNet tuned end to end, with dropout after its deeper blocks.
defaults:
  - /vision_uq_schema@_here_: pooled
  - _self_

encoder:
  name: resnet18.a1_in1k
  outputs: [layer4]
  tune_from: stem
  dropout_after: [layer3, layer4]
  dropout: 0.1
