# @package _global_
# A few dozen to a few hundred labelled photos that have no up, with one or a few classes that matter.
defaults:
  - segmentation
  - _self_

data: {folds: 4, holdout: 0.25, holdout_run: 5}
# Thin things, such as cracks, are trained on crops at the photo's own scale.
input: {short_side: 224, tiled: null}
model:
  encoder: {name: dinov2-base, dropout_after: [block12], dropout: 0.2}
  detail_encoder: {outputs: [stem, layer1, layer2]}
  widths: [96, 32, 16, 16]
  dropout_levels: null
  coarse_statistics: false
augment: {flip_vertical: true, quarter_turns: true, turn_degrees: 20, zoom: [0.8, 1.3]}
cache: {views: 32, most_views: 640}
loss: {lovasz: 0.0, dice: 1.0, pixels: null, weight_power: 0.0}
train: {steps: 800}
calibration: {samples: 10, abstain_by_class: true}
