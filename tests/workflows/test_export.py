import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import vision_uq
from vision_uq.cli.main import main


def exported(checkpoint, folder, samples):
    assert main(["export", f"checkpoint={checkpoint}", f"out={folder / 'm.onnx'}", f"samples={samples}", "seed=3"]) == 0
    return onnxruntime.InferenceSession(folder / "m.onnx")


def both(session, checkpoint, photos, samples):
    found = zip((output.name for output in session.get_outputs()), session.run(None, {"image": photos}), strict=True)
    batch = torch.from_numpy(photos).permute(0, 3, 1, 2)
    return dict(found), vision_uq.load(checkpoint, "cpu").predict_batch(batch, samples, seed=3)


def test_a_segmenter_gives_the_library_s_maps_at_any_size(segmenter_file, street, tmp_path):
    session, frames = exported(segmenter_file, tmp_path, 8), vision_uq.open_dataset(street / "segmentation", "test")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(frames.classes)
    assert str(Path(torch.__file__).parent).encode() not in (tmp_path / "m.onnx").read_bytes()
    photos = np.stack([frame.image for frame in frames[:3]])
    for batch in (photos, photos[:1, :50, :70].copy(), photos.repeat(3, axis=1).repeat(2, axis=2)):
        found, expected = both(session, segmenter_file, batch, 8)
        assert (found.pop("labels") == expected.labels.numpy()).mean() >= 0.999
        for name, values in found.items():
            np.testing.assert_allclose(values, getattr(expected, name), atol=1e-3, err_msg=name)


def test_a_relocaliser_gives_the_library_s_poses_and_verdicts(relocaliser_file, street, tmp_path):
    photos = np.stack([frame.image for frame in vision_uq.open_dataset(street / "relocalisation", "test")[::6]])
    photos[0] = 0
    found, expected = both(exported(relocaliser_file, tmp_path, 20), relocaliser_file, photos, 20)
    assert found["localised"].tolist() == [False, True, True, True]
    for name, values in found.items():
        tolerance = {"rtol": 1e-2, "atol": 1e-5} if "covariance" in name else {"rtol": 0, "atol": 1e-3}
        np.testing.assert_allclose(values, getattr(expected, name), err_msg=name, **tolerance)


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
