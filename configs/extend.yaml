# The keys, their defaults and their meanings are in vision_uq/relocalisation/mapping/settings.py.
defaults:
  - vision_uq_schema@_global_: extend
  - _self_
