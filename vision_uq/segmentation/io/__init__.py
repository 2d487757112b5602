"""What a segmenter writes: the files of `predict`, the review queue, and its ONNX outputs."""
