# @package _global_
# Photos of parts, most of them good, with masks of their defects. The model passes, fails or asks for a review.
defaults:
  - segmentation
  - _self_

data: {folds: 4, holdout: 0.25, holdout_run: 1, stratify: true}
# Where scaling would lose thin defects, it trains on crops at the photo's own scale.
input: {short_side: 336, by_area: true, tiled: null}
model: {widths: [64, 32, 16], dropout_levels: null}
augment: {flip_vertical: true, quarter_turns: true, turn_degrees: 20, zoom: [0.9, 1.25]}
cache: {views: 6, most_views: 600}
loss: {defects: true, lovasz: 0.0, pixels: 6144, weight_power: 0.0}
train: {steps: 600, batch_size: 8, learning_rate: 6e-3, validations: 1}
calibration: {samples: 12}
