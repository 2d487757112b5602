import gc
import os

os.environ["HF_HUB_OFFLINE"] = "1"  # no test may download anything
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or report anything

import pytest
import torch
from hypothesis import settings

import vision_uq
from vision_uq.data.street.writing import write_street

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

QUICK = ["device=cpu", "input.short_side=72", "train.precision=float32"]
# Segmentation only.
FEW_SAMPLES = "calibration.samples=8"
# A segmenter that trains in a moment, and learns nothing.
TINY = [
    *QUICK, "input.short_side=32", "train.steps=2", "train.validations=1", "calibration.samples=2",
    "model.encoder.outputs=[layer1]", "model.encoder.dropout_after=[layer1]", "model.widths=[8]",
]  # fmt: skip


def pytest_collection_finish():
    """The libraries' millions of objects would be searched for garbage over and over."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    """A small rendering: 96 training and 24 test frames of 96x72, for each task."""
    folder = tmp_path_factory.mktemp("street")
    write_street(folder, size=(72, 96), frames_a_drive=12)
    return folder


@pytest.fixture(scope="session")
def segmenter_file(street, tmp_path_factory):
    out = tmp_path_factory.mktemp("segmenter")
    return vision_uq.train(
        "street", street / "segmentation", out, [*QUICK, FEW_SAMPLES, "train.steps=80", "data.holdout=0.25"]
    )


@pytest.fixture(scope="session")
def relocaliser_file(street, tmp_path_factory):
    out = tmp_path_factory.mktemp("relocaliser")
    overrides = [*QUICK, "train.steps=150", "data.holdout=0.2", "data.holdout_run=4"]
    return vision_uq.train("street_pose", street / "relocalisation", out, overrides)
