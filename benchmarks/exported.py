"""How closely and how quickly exported models repeat the library, run by a Python that has no torch."""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

import vision_uq
from benchmarks.measuring import hardware, print_header, print_row, seconds
from vision_uq.settings.commands import ExportSettings
from vision_uq.workflows.export import export

WITHOUT_TORCH = """
import importlib.util, sys, time, numpy, onnxruntime
assert importlib.util.find_spec("torch") is None, "This Python has torch."
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[1])
session, rows = onnxruntime.InferenceSession("model.onnx", options), []
for photo in numpy.load("photos.npy"):
    start = time.perf_counter()
    rows.append([*(x[0] for x in session.run(None, {"image": photo[None]})), time.perf_counter() - start])
numpy.savez("found.npz", **dict(zip([*(x.name for x in session.get_outputs()), "seconds"], zip(*rows))))
"""


def compare(checkpoint: str, python: Path, frames: int, folder: Path) -> list[object]:
    model = vision_uq.load(checkpoint, "cpu")
    test = vision_uq.open_dataset(model._data_folder, "test")
    photos = np.stack([sample.image for sample in test[:: max(1, len(test) // frames)][:frames]])
    np.save(folder / "photos.npy", photos)
    size = export(ExportSettings(checkpoint, str(folder / "model.onnx"))).stat().st_size / 1e6
    subprocess.run([python.absolute(), "-c", WITHOUT_TORCH, str(torch.get_num_threads())], cwd=folder, check=True)
    found, results = np.load(folder / "found.npz"), []

    def predict(photo: np.ndarray) -> None:
        results.append(model.predict(photo))

    library = median(seconds(partial(predict, photo)) for photo in photos)

    def gaps(name: str) -> np.ndarray:
        return abs(found[name].astype(float) - [getattr(result, name) for result in results])

    if isinstance(model, vision_uq.Segmenter):
        agreement = f"{(gaps('labels') == 0).mean():.4%} of labels, entropy within {gaps('entropy').max():.1e}"
    else:
        agreement = f"position within {np.linalg.norm(gaps('position'), axis=1).max():.1e} m"
    return [checkpoint, size, agreement, float(np.median(found["seconds"])), library]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--python", type=Path, required=True, help="of an environment with onnxruntime and no torch")
    parser.add_argument("--frames", type=int, default=10)
    options = parser.parse_args()
    print(f"40 samples, {hardware()}\n")
    print_header("model", "MB", "agreement", "onnxruntime (s)", "library (s)")
    for checkpoint in options.checkpoints:
        with tempfile.TemporaryDirectory() as folder:
            print_row(compare(checkpoint, options.python, options.frames, Path(folder)))


if __name__ == "__main__":
    main()
