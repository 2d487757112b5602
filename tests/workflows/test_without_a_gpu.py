"""The commands off the CPU: how often the head runs, and how much comes back to the host."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import vision_uq
from tests.data.making import save
from tests.fake_gpu import META, Traffic
from vision_uq.cli.main import main
from vision_uq.runtime import devices
from vision_uq.segmentation.calibration.fitting import Calibrator
from vision_uq.segmentation.models.skip_decoder import SkipDecoderNet
from vision_uq.training.fabric import training_precision

PIXELS = 72 * 96
# A frame's row: four means, the score, the novelty and the unknown share as float32, and two flags.
ROW = 7 * 4 + 2
# The expected quality, and for each of the street's classes its expected Dice and its area interval.
CLASSES = 7
QUALITY = 4 + CLASSES * 3 * 4
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the values that come back are made up


@pytest.fixture
def off_the_cpu(monkeypatch):
    """Make a model's `auto` the meta device, and list the rows of each call of a segmenter's head."""

    def choose(name):
        return META if name == "auto" else torch.device(name)

    monkeypatch.setattr("vision_uq.core.predictor.choose_device", choose)
    monkeypatch.setattr("vision_uq.model_file.loading.choose_device", choose)
    # Weights go up once, when the model is loaded, and that may wait.
    move = torch.nn.Module.to
    monkeypatch.setattr(torch.nn.Module, "to", lambda *given, **named: move(*given, **named, non_blocking=True))
    rows, head = [], SkipDecoderNet.head
    monkeypatch.setattr(SkipDecoderNet, "head", lambda net, x: rows.append(len(x["encoder"])) or head(net, x))
    return rows


@pytest.fixture(scope="module")
def frames(street):
    return vision_uq.open_dataset(street / "segmentation", "test")


def test_evaluation_batches_and_brings_back_only_sums(off_the_cpu, segmenter_file, frames, tmp_path):
    model, returned = vision_uq.load(segmenter_file), {}
    for count in (8, 24):
        off_the_cpu.clear()
        with Traffic(fill=0) as traffic:
            vision_uq.evaluate(model, tmp_path, frames[:count], samples=10, overrides=["overlays=false"])
        returned[count] = sum(traffic.to_host)
    # For each batch of 8: the single pass, and then the samples up to 1, 2, 5 and 10.
    assert off_the_cpu == [8, 8, 8, 3 * 8, 5 * 8] * 3
    # For each frame: its row and, sampled and in one pass, its confusion matrix, score, quality and recall.
    assert (returned[24] - returned[8]) / 16 == ROW + 2 * (8 * CLASSES**2 + 4 + QUALITY + CLASSES * 2 * 4)


# A pixel takes a byte for its label, one for the mask whose objects are counted, and four for an overlay's heat map.
@pytest.mark.parametrize(
    ("command", "overrides", "returned"),
    [
        ("rank", [], 4),
        ("predict", ["overlays=false"], 2 * PIXELS + ROW + QUALITY),
        ("predict", [], 6 * PIXELS + ROW + QUALITY),
    ],
)
def test_only_what_was_asked_for_comes_back(
    command, overrides, returned, off_the_cpu, segmenter_file, frames, tmp_path
):
    for index, sample in enumerate(frames[:10]):
        save(tmp_path / f"in/{index}.png", sample.image)
    paths = [f"checkpoint={segmenter_file}", f"input={tmp_path / 'in'}", f"out={tmp_path / 'out'}"]
    with Traffic(float64=False) as traffic:
        assert main([command, *paths, *overrides]) == 0
    # A new size of batch is measured with one sample.
    assert off_the_cpu == [8, 40 * 8, 2, 40 * 2]
    assert sum(traffic.to_host) == 10 * returned


def test_calibration_brings_nothing_back_until_every_frame_is_scored(off_the_cpu, segmenter_file, frames, monkeypatch):
    model, fit, before_fitting = vision_uq.load(segmenter_file), Calibrator.fit, []
    monkeypatch.setattr(Calibrator, "fit", lambda self: before_fitting.append([*traffic.to_host]) or fit(self))
    with Traffic() as traffic:
        model.calibrate(frames[:12])
    assert before_fitting == [[]]
    # For each of the 12 frames and their 12 spoilt copies: six sets of curves, and a draw from its patches.
    curves = 8 * (25 + 258 * (1 + CLASSES) + 2 * 256 * CLASSES)
    assert sum(traffic.to_host) < 24 * (6 * curves + 100_000)
    # The single pass, the one sample that has a calibration of its own, and the other 39.
    assert off_the_cpu[-3:] == [8, 8, 39 * 8]


def test_pose_references_and_camera_warps_go_up_once(off_the_cpu, relocaliser_file, monkeypatch):
    monkeypatch.setattr("vision_uq.relocalisation.relocaliser.has_float64", lambda _: False)
    model, images = vision_uq.load(relocaliser_file), torch.ones(2, 3, 72, 96, dtype=torch.uint8, device=META)
    camera = vision_uq.Camera.centred(96, 72, 51.5)
    for _ in range(2):
        with Traffic(float64=False) as traffic:
            result = model.predict_batch(images, 40, camera=camera)
    assert traffic.to_device == [2 * 3 * 4]  # the normalisation's mean and deviation
    assert sum(traffic.to_host) == 2 * (40 * 12 * 4 + 1 + 4 + 8)
    assert result.covariance.dtype == torch.float64


def test_a_device_without_float64_is_scored_on_the_host(off_the_cpu, segmenter_file, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "has_float64", lambda device: device != META)
    model = vision_uq.load(segmenter_file)
    with Traffic(float64=False, fill=0):
        metrics = vision_uq.evaluate(model, tmp_path, frames[:3], samples=2, overrides=["stress.kinds=[fog]"])
        model.calibrate(frames[:2])
    assert np.sum(metrics["confusion"]) == 3 * PIXELS


@pytest.mark.parametrize(
    ("cuda", "mps", "device", "precision", "in_training"),
    [
        (9, True, "cuda:0", torch.bfloat16, torch.bfloat16),
        (7, False, "cuda:0", torch.float16, torch.float16),
        (0, True, "mps", torch.float16, torch.float32),
    ],
)
def test_auto_takes_the_best_device_and_its_16_bits(cuda, mps, device, precision, in_training, monkeypatch):
    answers = {"is_available": bool(cuda), "device_count": min(cuda, 1), "current_device": 0}
    answers["get_device_capability"] = (cuda, 0)
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    chosen = devices.choose_device("auto")
    assert (str(chosen), devices.choose_precision("auto", chosen)) == (device, precision)
    assert training_precision("auto", chosen) == in_training


def test_a_cuda_result_is_read_only_after_its_copy_has_arrived(monkeypatch):
    steps = []
    event = SimpleNamespace(synchronize=lambda: steps.append("waited"))
    stream = SimpleNamespace(record_event=lambda: steps.append("recorded") or event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    with FakeTensorMode():
        arrived = devices.fetch({"x": torch.ones(3, device="cuda")})
    assert steps == ["recorded"]
    assert (arrived()["x"].device.type, steps) == ("cpu", ["recorded", "waited"])


def test_a_gpu_that_cuda_does_not_start_on_is_not_passed_over_in_silence(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.warns(vision_uq.VisionUQWarning, match="driver is too old"):
        assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(vision_uq.ConfigError, match="driver is too old"):
        devices.choose_device("cuda")
