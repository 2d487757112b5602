# Segmentation: a small network without pretrained weights.
defaults:
  - /vision_uq_schema@_here_: skip_decoder
  - _self_

pretrained: false
encoder:
  name: small
  outputs: [stem, layer1, layer2, layer3]
  tune_from: stem
  dropout_after: [layer2, layer3]
  dropout: 0.15
widths: [48, 32, 24, 16]
