"""A model as one ONNX file, with preprocessing, sampling and statistics inside."""
