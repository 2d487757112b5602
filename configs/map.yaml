# The keys, their defaults and their meanings are in vision_uq/relocalisation/mapping/settings.py.
defaults:
  - vision_uq_schema@_global_: map
  - vision_uq_schema@calibration: pose_calibration
  - _self_
  - model: geometric
