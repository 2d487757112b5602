# Pose: the geometric model in 12 MB for a room. A cut ResNet-18 finds similar views, and the map keeps its best points.
defaults:
  - /vision_uq_schema@_here_: geometric
  - _self_

encoder:
  name: resnet18.a1_in1k
  outputs: [layer3]
refit: true
view_spacing: 0.03
most_points: 35000
least_view_points: 150
