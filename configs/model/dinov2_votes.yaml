# Pose: every patch of frozen DINOv2 votes, and dropout drops regions of patches.
defaults:
  - /vision_uq_schema@_here_: patch_votes
  - _self_

encoder:
  name: dinov2-small
  outputs: [block12]
