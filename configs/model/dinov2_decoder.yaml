# Segmentation: frozen DINOv2 for meaning, the frozen first layers of a ResNet for edges, and a light decoder.
# Dropout comes before the decoder's finest level alone, so a sample costs little.
defaults:
  - /vision_uq_schema@_here_: skip_decoder
  - _self_

encoder:
  name: dinov2-small
  outputs: [block6, block9, block12]
  dropout_after: []
  dropout: 0.1
detail_encoder:
  name: resnet18.a1_in1k
  outputs: [layer1, layer2]
widths: [128, 64, 32]
decoder_dropout: 0.1
dropout_levels: 1
coarse_statistics: true
