# The keys, their defaults and their meanings are in vision_uq/settings/training.py.
defaults:
  - vision_uq_schema@_global_: train
  - _self_
  - model: null
  - logger: null
  - experiment: street
