"""ALIKED with random weights, which match poorly but run the same code as trained ones."""

import sys

import numpy as np
import pytest
import torch
from kornia.feature import ALIKED
from scipy.spatial.transform import Rotation

import vision_uq
from tests.relocalisation import tiny_map
from vision_uq import ConfigError
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.geometric.settings import GeometryOptions


@pytest.fixture(scope="module")
def photo():
    return Renderer(build_street()).render(tiny_map.CAMERA, tiny_map.POSES[2]).image


def random_weights(path, variant="aliked-t16", **options):
    torch.manual_seed(1)
    network = ALIKED(variant, **options).eval()
    torch.save(network.state_dict(), path)
    return network


@pytest.mark.parametrize("variant", ["aliked-t16", "aliked-n16"])
def test_a_file_of_either_size_gives_the_keypoints_of_kornia(variant, photo, tmp_path):
    network = random_weights(tmp_path / "a.pth", variant, max_num_keypoints=50)
    features = LocalFeatures.chosen(str(tmp_path / "a.pth"), GeometryOptions(), pretrained=True)
    pixels, descriptors = features.extractor.extract(photo, (256, 192), 50)
    with torch.no_grad():
        expected = network(torch.from_numpy(photo).permute(2, 0, 1)[None] / 255)[0]
    np.testing.assert_allclose(pixels, expected.keypoints, atol=1e-3)
    assert torch.cosine_similarity(torch.from_numpy(descriptors).float(), expected.descriptors).min() > 0.999
    assert features.extractor.extract(photo, (1, 1), 50)[1].shape == (0, descriptors.shape[1])
    assert features.fingerprint != LocalFeatures.named("aliked").fingerprint


def test_the_name_downloads_the_weights_and_a_failure_names_the_other_way(monkeypatch, tmp_path):
    published = random_weights(tmp_path / "a.pth")
    monkeypatch.setattr(ALIKED, "from_pretrained", lambda *_: published)
    features = LocalFeatures.chosen("aliked", GeometryOptions(), pretrained=True)
    torch.testing.assert_close(features.tensors(), published.state_dict())

    def offline(*_):
        raise OSError("no route")

    monkeypatch.setattr(ALIKED, "from_pretrained", offline)
    with pytest.raises(ConfigError, match=r"no route.*features=WEIGHTS\.pth"):
        LocalFeatures.chosen("aliked", GeometryOptions(), pretrained=True)


@pytest.mark.parametrize("content", [b"", b"<html>", b"hello", {"weight": torch.zeros(3)}, [1, 2], {"epoch": 3}])
def test_a_file_that_holds_something_else_is_refused(content, tmp_path):
    path = tmp_path / "a.pth"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        torch.save(content, path)
    with pytest.raises(ConfigError, match="does not hold ALIKED's weights"):
        LocalFeatures.chosen(str(path), GeometryOptions(), pretrained=True)


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(ConfigError, match="Choose from: sift, aliked"):
        LocalFeatures.chosen("surf", GeometryOptions(), pretrained=False)
    with pytest.raises(ConfigError, match="contradicts"):
        LocalFeatures.chosen("sift", GeometryOptions(extractor="aliked"), pretrained=False)
    monkeypatch.setitem(sys.modules, "kornia.feature", None)
    with pytest.raises(ConfigError, match=r"vision-uq\[aliked\]"):
        LocalFeatures.chosen("aliked", GeometryOptions(), pretrained=False)


def test_a_model_file_carries_the_weights_and_not_their_path(monkeypatch, photo, tmp_path):
    photos = tiny_map.write_photos(tmp_path / "photos")
    rows = ["image,x,y,z,qx,qy,qz,qw"]
    for number, pose in enumerate(tiny_map.POSES):
        rows.append(",".join(map(str, [f"{number}.jpg", *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()])))
    (photos / "poses.csv").write_text("\n".join(rows))
    network = random_weights(tmp_path / "my, weights.pth")
    overrides = [*tiny_map.OVERRIDES[:-1], f"data.{tiny_map.OVERRIDES[-1]}", f"features={tmp_path / 'my, weights.pth'}"]
    path = vision_uq.train("geometric", photos, tmp_path / "run", [*overrides, "input.short_side=48"])
    (tmp_path / "my, weights.pth").unlink()
    monkeypatch.delattr(ALIKED, "from_pretrained")
    model = vision_uq.load(path, "cpu")
    torch.testing.assert_close(model.estimator.features.tensors(), network.state_dict())
    assert b"weights.pth" not in path.read_bytes()
    np.testing.assert_allclose(model.predict(photo, samples=1).position, tiny_map.POSES[2][:3, 3], atol=0.1)
    with pytest.raises(ConfigError, match="for a geometric model"):
        vision_uq.train("street_pose", photos, tmp_path / "learned", ["features=aliked"])
