# Pose: the geometric model in under 30 MB. A cut ResNet-18 finds similar views, and the map keeps its best points.
defaults:
  - /vision_uq_schema@_here_: geometric
  - _self_

encoder:
  name: resnet18.a1_in1k
  outputs: [layer3]
refit: true
most_points: 100000
