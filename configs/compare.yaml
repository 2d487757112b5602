# The keys, their defaults and their meanings are in vision_uq/settings/commands.py.
defaults:
  - vision_uq_schema@_global_: compare
  - _self_
