"""How closely and how quickly onnxruntime and OpenVINO repeat the library, on test photos at three sizes."""

import argparse
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch

import vision_uq
from benchmarks.measuring import hardware, print_header, print_row, seconds

LEVEL = 0.9
# Of the height and of the width.
SCALES = ((1.0, 1.0), (0.71, 0.83), (1.63, 1.41))
Runtime = Callable[[np.ndarray], Mapping[str, np.ndarray]]


def runtimes(path: Path) -> dict[str, Runtime]:
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import onnxruntime
    import openvino

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    return {
        "onnxruntime": lambda photos: dict(zip(names, session.run(None, {"image": photos}), strict=True)),
        "OpenVINO": openvino.compile_model(str(path), "CPU", settings),
    }


def differences(found: Mapping[str, np.ndarray], result: object) -> dict[str, float]:
    if not hasattr(result, "labels"):
        return {"position, m": float(np.linalg.norm(found["position"][0] - result.position))}
    areas = np.array([result.area_interval(name, LEVEL) for name in result.classes])
    return {
        "labels": (found["labels"][0] != result.labels).mean(),
        "sets": (found["prediction_set"][0] != result.prediction_set(LEVEL)).any(axis=0).mean(),
        "areas, of the photo": abs(found["area_intervals"][0] - areas).max() / result.labels.size,
        "expected quality": abs(found["expected_quality"][0] - result.expected_quality),
    }


def compare(checkpoint: str, frames: int, path: Path) -> None:
    model = vision_uq.load(checkpoint, "cpu")
    test = vision_uq.open_dataset(model._data_folder, "test")
    photos = [sample.image for sample in test[:: max(1, len(test) // frames)][:frames]]
    is_segmenter = isinstance(model, vision_uq.Segmenter)
    scaled = [cv2.resize(x, None, fy=fy, fx=fx) for fy, fx in SCALES[: 3 if is_segmenter else 1] for x in photos]
    results = model.predict(scaled)
    asked = {"sets": LEVEL, "area_level": LEVEL} if is_segmenter else {}
    megabytes = vision_uq.export(model, path, **asked).stat().st_size / 1e6
    library = median(seconds(partial(model.predict, photo)) for photo in photos)
    for name, run in runtimes(path).items():
        found = [differences(run(photo[None]), result) for photo, result in zip(scaled, results, strict=True)]
        largest = "; ".join(f"{key} {max(x[key] for x in found):.1e}" for key in found[0])
        taken = median(seconds(partial(run, photo[None])) for photo in photos)
        print_row([checkpoint, megabytes, name, largest, taken, library])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--frames", type=int, default=4)
    options = parser.parse_args()
    print(f"40 samples, {hardware()}\n")
    print_header("model", "MB", "runtime", "largest differences", "seconds", "the library's")
    for checkpoint in options.checkpoints:
        with tempfile.TemporaryDirectory() as folder:
            compare(checkpoint, options.frames, Path(folder, "model.onnx"))


if __name__ == "__main__":
    main()
