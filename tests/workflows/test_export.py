import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import vision_uq
from tests.exported import DECISIONS, SEED, assert_is_flat_and_portable, assert_same_segmentation, runtimes
from tests.own_networks import tiny
from vision_uq.cli.main import main
from vision_uq.segmentation.settings import SegmentationCalibrationSettings

SAMPLES = 4


@pytest.fixture(scope="module")
def frames(street):
    return vision_uq.open_dataset(street / "segmentation", "test")


def resized(frames, count, height, width):
    return np.stack([cv2.resize(frame.image, (width, height)) for frame in frames[:count]])


class Skips(nn.Module):
    """A small U-Net for photos of any size. Its widest map is at a stride of 16, and has dropout on every element."""

    def __init__(self, classes):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 6, 3, 2, 1), nn.Conv2d(6, 8, 9, 8, 4)
        self.narrow, self.classifier = nn.Conv2d(8, 6, 1), nn.Conv2d(6, classes, 1)
        self.drop = nn.Dropout(0.2)

    def forward(self, x):
        fine = self.drop(self.fine(x).relu())
        coarse = F.interpolate(self.narrow(self.coarse(fine).relu()), fine.shape[2:], mode="bilinear")
        return 10 * self.classifier(fine + coarse)


def test_the_file_of_a_network_without_a_size_gives_the_library_s_answers_at_any(frames, tmp_path, monkeypatch):
    monkeypatch.setattr("vision_uq.segmentation.wrapping._MASK_PERIOD", 10_007)
    model = vision_uq.wrap_segmenter(Skips(len(frames.classes)), frames.classes)
    model.fit_novelty(frames[12:16])
    model.calibrate(frames[:8], SegmentationCalibrationSettings(SAMPLES))
    path = vision_uq.export(model, tmp_path / "m.onnx", SAMPLES, SEED, **DECISIONS)
    assert_is_flat_and_portable(path, model)
    # The last has more than 1024 patches, and the one before has fewer pixels to a patch than the others.
    sizes = [(3, 72, 96), (1, 130, 171), (1, 50, 70), (1, 496, 560)]
    for run in runtimes(path):
        for photos in (resized(frames[8:], *size) for size in sizes):
            assert_same_segmentation(run(photos), model, photos, SAMPLES)


def test_a_file_of_a_fixed_size_is_for_tensorrt_and_takes_no_other(segmenter_file, frames, tmp_path):
    model = vision_uq.load(segmenter_file, "cpu")
    model.calibrate(frames[:8], SegmentationCalibrationSettings(SAMPLES))
    path = vision_uq.export(model, tmp_path / "m.onnx", SAMPLES, SEED, size=(100, 150), **DECISIONS)
    graph = onnx.load(path).graph
    assert all(side.dim_value for x in (*graph.input, *graph.output) for side in x.type.tensor_type.shape.dim)
    assert [node.op_type for node in graph.node if "image" in node.input] == ["Cast"]
    assert not any(x.name == "antialias" and x.i for node in graph.node for x in node.attribute)
    for run in runtimes(path):
        assert_same_segmentation(run(resized(frames, 1, 100, 150)), model, resized(frames, 1, 100, 150), SAMPLES)
        with pytest.raises(Exception, match=r"(?i)shape|dimension"):
            run(resized(frames, 1, 72, 96))


class Odd(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.layers, self.ending = tiny(p=0), ending

    def forward(self, x):
        return self.ending(self.layers(x))


@pytest.mark.parametrize(
    ("ending", "size", "cause"),
    [
        (lambda y: y if y.shape[2] < 1000 else -y, None, "more than .* pixels a side"),
        (lambda y: F.interpolate(y, scale_factor=2, mode="bicubic"), (8, 8), "TensorRT .* cubic"),
    ],
)
def test_a_file_that_would_be_wrong_is_not_made(ending, size, cause, tmp_path):
    with pytest.raises(vision_uq.ConfigError, match=cause):
        vision_uq.export(vision_uq.wrap_segmenter(Odd(ending), ["a", "b"]), tmp_path / "m.onnx", size=size)
    assert not any(tmp_path.iterdir())


def test_a_grey_network_that_mixes_a_batch_gives_a_file_for_one_photo(frames, tmp_path):
    net = Odd(lambda y: F.dropout(y, 0.3) / y.std())
    net.layers[0] = nn.Conv2d(1, 8, 3)
    model, photo = vision_uq.wrap_segmenter(net, ["a", "b"], (24, 32), mean=[0.4], std=[0.2]), frames[0].image
    session = onnxruntime.InferenceSession(vision_uq.export(model, tmp_path / "m.onnx", SAMPLES))
    assert session.get_inputs()[0].shape == [1, "height", "width", 3]
    found = session.run(["probabilities"], {"image": photo[None]})[0][0]
    np.testing.assert_allclose(found, model.predict(photo, SAMPLES).probabilities, atol=1e-4)


def test_a_relocaliser_gives_the_library_s_poses_and_verdicts(relocaliser_file, street, tmp_path):
    photos = np.stack([frame.image for frame in vision_uq.open_dataset(street / "relocalisation", "test")[::6]])
    photos[0] = 0
    assert main(["export", f"checkpoint={relocaliser_file}", f"out={tmp_path / 'm.onnx'}", "samples=20", "seed=3"]) == 0
    expected = vision_uq.load(relocaliser_file, "cpu").predict_batch(
        torch.from_numpy(photos).permute(0, 3, 1, 2), 20, 3
    )
    for run in runtimes(tmp_path / "m.onnx"):
        found = run(photos)
        assert found["localised"].tolist() == [False, True, True, True]
        for name, values in found.items():
            tolerance = {"rtol": 1e-2, "atol": 1e-5} if "covariance" in name else {"rtol": 0, "atol": 1e-3}
            np.testing.assert_allclose(values, getattr(expected, name), err_msg=name, **tolerance)


def test_onnxruntime_s_telemetry_is_off_before_it_is_imported():
    program = """
import os, sys
class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(0 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
del os.environ["ORT_DISABLE_TELEMETRY"]
sys.meta_path.insert(0, Watcher())
from vision_uq.exporting.checking import checked_onnx
checked_onnx(None, 1, 0, None)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("kind", "out", "cause"),
    [("geometric", "new.onnx", "RANSAC"), ("votes", "old.onnx", "overwrite=true"), ("votes", "new.pt", ".onnx")],
)
def test_a_refusal_says_why_and_writes_nothing(kind, out, cause, tmp_path, capsys):
    (tmp_path / "old.onnx").write_text("mine")
    checkpoint = Path(__file__).parents[1] / f"released/version1/{kind}.safetensors"
    assert main(["export", f"checkpoint={checkpoint}", f"out={tmp_path / out}"]) == 1
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
