# @package _global_
# One scene of Cambridge Landmarks with the default recipe. Its frames lie far apart, so runs are short.
defaults:
  - relocalisation
  - _self_

data: {holdout_run: 10}
