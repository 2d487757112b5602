"""The demo on a few small frames. Its segmenters learn nothing there, but its map is a real one."""

import socket
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

import vision_uq
from vision_uq.cli.main import main
from vision_uq.demo import parts, running, street, tracking, washers
from vision_uq.relocalisation.geometric import cross_validation

SHORT = ["device=cpu", "train.steps=2", "input.short_side=32", "calibration.samples=2"]


@pytest.fixture(scope="module", autouse=True)
def small():
    of_street = {"CAMERA": vision_uq.Camera.centred(64, 48, 52), "FRAMES": {"train": 20, "val": 19, "test": 2}}
    of_videos = {"LENGTH": 3.0, "MAPPING_FRAMES": 8, "TRACKED_FRAMES": 25, "TRACKED_RATE": 10}
    with (
        patch.multiple(street, **of_street, SAMPLES=2, VIEWS_A_WEATHER=2),
        patch.multiple(parts, FRAMES={"train": 8, "val": 12, "test": 4}, SAMPLES=2, RATE=0.4),
        patch.multiple(tracking, **of_videos, CAMERA=vision_uq.Camera.centred(256, 192, 210)),
        patch.object(cross_validation, "LEAST_TRIALS", 20),
    ):
        yield


def test_it_needs_no_network_and_writes_what_it_names(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the demo used the network"))
    monkeypatch.chdir(tmp_path)
    with patch.object(running, "write_picture", wraps=running.write_picture) as drawn:
        assert main(["demo", *SHORT]) == 0
    named = [line.partition(": ")[2] for line in capsys.readouterr().out.rpartition("\n\n")[2].splitlines()]
    assert [(tmp_path / name).is_file() for name in named] == [True] * 5
    assert Image.open("runs/demo/demo.png").width > 1000
    assert "road" in vision_uq.load("runs/demo/segmentation/model.safetensors").classes

    findings = drawn.call_args.args[1]
    assert [part.is_defective for part in findings.parts] == [False, True, False, True]
    assert findings.weathers["Dense fog"].classes_a_pixel >= findings.weathers["Clear"].classes_a_pixel
    assert np.median(findings.path.errors) < 0.05
    assert findings.path.trusted[~findings.path.covered].mean() >= 0.8

    assert main(["demo", *SHORT]) == 1
    assert "overwrite=true" in capsys.readouterr().err


def test_without_pycolmap_the_map_is_built_from_the_true_poses(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "find_spec", lambda _: None)
    monkeypatch.setattr(tracking, "TRACKED_FRAMES", 1)
    tracking.film_videos(tmp_path)
    model = vision_uq.load(tracking.make_map(tmp_path, tmp_path / "map", ["device=cpu"]), "cpu")
    assert tracking.track_video(model, tmp_path, seed=0).errors[0] < 0.1


@pytest.mark.parametrize("kind", [washers.SCRATCH, washers.PIT])
def test_a_washer_s_mask_lies_where_it_is_darker(kind):
    rng = np.random.default_rng(0)
    contrasts = []
    for photo, mask in (washers.render_washer(rng, kind) for _ in range(10)):
        assert np.unique(mask).tolist() == [0, kind]
        contrasts.append(np.median(photo[photo > 100]) - photo[mask > 0].mean())
    assert np.mean(contrasts) > washers.CONTRAST[0]
