# Pose: frozen DINOv2 finds similar training views, and their triangulated keypoints give the pose.
defaults:
  - /vision_uq_schema@_here_: geometric
  - _self_

encoder:
  name: dinov2-small
  outputs: [block12]
refit: true
