"""A model as one flat ONNX graph, with preprocessing, sampling, statistics and calibration inside."""
