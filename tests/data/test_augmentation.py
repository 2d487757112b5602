import cv2
import numpy as np
import pytest

from vision_uq import Camera, ConfigError, open_dataset
from vision_uq.data.augmentation import Augmentation
from vision_uq.data.dataset import Sample
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.settings.training import AugmentationSettings
from vision_uq.training.views import LiveViews, Schedule, Views, load_batches


def augmentation(size=(72, 96), **settings):
    return Augmentation(AugmentationSettings(**settings), Preprocessing(size), ignore_index=255)


def test_views_differ_across_workers_and_epochs_and_repeat_for_a_seed(street):
    data = open_dataset(street / "segmentation")
    identical = data.with_frames([data.frames[0]] * 4)

    def views(seed, workers):
        source = LiveViews(Views(identical, augmentation(zoom=(1.1, 1.8), colour=0.3), lambda _: np.zeros(1), seed))
        loader = load_batches(Schedule(source, 4, 8, seed), 1, workers)
        return [inputs["pixels"].numpy().tobytes() for inputs, _ in loader]

    first = views(0, workers=2)
    assert len(set(first)) == 8
    assert first == views(0, workers=0)
    assert not set(first) & set(views(1, workers=0))


def test_transforms_fire_independently():
    image = np.full((72, 96, 3), 100, np.uint8)
    mask = np.broadcast_to(np.arange(96) > 10, (72, 96)).astype(np.uint8)
    views = [augmentation(flip=True, colour=0.5)(Sample("", image, mask), (0, 1, n)) for n in range(60)]
    assert len({(view.mask[0, 0], (view.image == 100).all()) for view in views}) == 4


def test_the_mask_moves_with_the_photo_and_padding_is_void():
    mask = np.kron([[1, 2], [3, 4]], np.ones((36, 48))).astype(np.uint8)
    view = augmentation(flip=True, zoom=(0.5, 0.7))(Sample("", np.dstack([mask * 50] * 3), mask), (0, 1, 2))
    known = view.mask != 255
    assert set(np.unique(view.mask)) == {1, 2, 3, 4, 255}
    assert (view.image[known][:, 0] == view.mask[known] * 50).mean() > 0.9


def test_a_turned_view_is_what_the_turned_camera_sees():
    renderer, camera, pose = Renderer(build_street()), Camera.centred(192, 144, 160), camera_pose(3, 0, 15)
    sample = Sample("", renderer.render(camera, pose).image, camera_to_world=pose, camera=camera)
    view = augmentation((144, 192), turn_degrees=8)(sample, (0, 1, 2))
    truth = renderer.render(camera, view.camera_to_world).image
    turned, unturned = (cv2.absdiff(image, truth)[35:-35, 35:-35].mean() for image in (view.image, sample.image))
    assert turned < unturned / 6
    with pytest.raises(ConfigError, match="no true pose"):
        augmentation(flip=True)(sample, (0, 1, 2))


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("settings", [{"turn_degrees": 90}, {"quarter_turns": True}, {"flip_vertical": True}])
def test_a_mask_turns_with_its_photo(settings, tiled):
    mask = np.kron([[1, 2], [3, 4]], np.ones((36, 48))).astype(np.uint8)
    size = (64, 64) if tiled else mask.shape
    augment = Augmentation(AugmentationSettings(**settings), Preprocessing(size, tiled=tiled), 255)
    views = [augment(Sample("", np.dstack([mask * 50] * 3), mask), (0, 1, n)) for n in range(12)]
    assert all((view.image[..., 0] == view.mask * 50).mean() > 0.85 for view in views)
    assert {view.mask.shape for view in views} == {size}
    assert len({view.mask[size[0] // 2 - 15, size[1] // 2 - 20] for view in views}) > 1


def test_crops_keep_the_photo_s_own_pixels_and_seek_out_a_small_class():
    image, mask = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8), np.zeros((300, 400), "u1")
    mask[200, 300] = 1
    augment = Augmentation(AugmentationSettings(), Preprocessing((32, 32), tiled=True), 255)
    views = [view for n in range(20) if (view := augment(Sample("", image, mask), (0, 1, n))).mask.any()]
    assert 8 < len(views) < 20
    for view in views:
        top, left = (200, 300) - np.argwhere(view.mask)[0]
        assert np.array_equal(view.image, image[top : top + 32, left : left + 32])
