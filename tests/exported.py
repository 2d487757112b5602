"""Holding an ONNX file to the library's answers.

A trace for photos of any size is slow, so each kind of model gets one, in the tests of the workflow that trains it.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
import torch

SEED, LEVEL, ERROR_RATE = 3, 0.8, 0.2
DECISIONS = {"sets": LEVEL, "abstain": ERROR_RATE, "recall": LEVEL, "area_level": LEVEL}
DECISION_OVERRIDES = [f"{key}={value}" for key, value in {**DECISIONS, "seed": SEED}.items()]


def runtimes(path):
    """For onnxruntime and OpenVINO, a function from photos to the outputs by name."""
    session = onnxruntime.InferenceSession(path)
    compiled = openvino.compile_model(str(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    names = [output.name for output in session.get_outputs()]
    return [
        lambda photos: dict(zip(names, session.run(None, {"image": photos}), strict=True)),
        lambda photos: {name: x for x, name in zip(compiled(photos).values(), names, strict=True)},
    ]


def metadata(path, key):
    return json.loads({x.key: x.value for x in onnx.load(path).metadata_props}[key])


def assert_is_flat_and_portable(path, model):
    written = onnx.load(path)
    onnx.checker.check_model(written)
    assert not {"Scan", "Loop", "If"} & {node.op_type for node in written.graph.node}
    assert metadata(path, "classes") == list(model.classes)
    assert str(Path(torch.__file__).parent).encode() not in path.read_bytes()


def assert_same_segmentation(found, model, photos, samples):
    """`found` holds the outputs for the `photos` of a file that was exported with `DECISIONS` and `SEED`."""
    for row, photo in enumerate(photos):
        result = model.predict(photo, samples, SEED)
        masks = {
            "labels": result.labels,
            "prediction_set": result.prediction_set(LEVEL),
            "abstain": result.abstain(ERROR_RATE),
        }
        for name, mask in masks.items():
            assert (found[name][row] == mask).mean() >= 0.999, name
        for name in ("probabilities", "raw_probabilities", *result.maps, "score", "expected_quality", "novelty"):
            tolerance = 0.01 if name == "unknown" else 1e-3
            np.testing.assert_allclose(found[name][row], getattr(result, name), tolerance, tolerance, err_msg=name)
        areas = [result.area_interval(name, LEVEL) for name in model.classes]
        np.testing.assert_allclose(found["area_intervals"][row], areas, rtol=2e-3, atol=3)
