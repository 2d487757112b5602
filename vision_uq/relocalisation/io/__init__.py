"""What a relocaliser writes for other programs: the files of `predict`, pictures, PLY and ONNX."""
