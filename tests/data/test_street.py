import numpy as np

from vision_uq import Camera, open_dataset
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import CLASSES, KERB, ROAD, build_street, camera_pose


def test_road_pixels_land_on_the_road_through_the_pose():
    camera, pose = Camera.centred(96, 72, 80), camera_pose(5, 1, -20, 3)
    view = Renderer(build_street()).render(camera, pose)
    rows, columns = np.nonzero(view.mask == ROAD)
    points = np.c_[camera.rays(np.c_[columns, rows]), np.ones(len(rows))] * view.depth[rows, columns, None]
    world = points @ pose[:3, :3].T + pose[:3, 3]
    assert len(world) > 1000
    assert np.abs(world[:, 2]).max() < 1e-3
    assert np.abs(world[:, 1]).max() < KERB + 1e-3


def test_only_test_frames_are_occluded_and_paths_are_separate(street):
    train, test = (open_dataset(street / "segmentation", split) for split in ("train", "test"))
    assert {int(label) for sample in train for label in np.unique(sample.mask)} == set(range(len(CLASSES)))
    assert sum((sample.mask == test.ignore_index).any() for sample in test) == len(test) // 4
    seen, unseen = (open_dataset(street / "relocalisation", split).poses[:, :3, 3] for split in ("train", "test"))
    assert np.linalg.norm(seen[:, None] - unseen, axis=-1).min() > 0
