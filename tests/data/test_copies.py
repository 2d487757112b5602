"""Copies of a photo are found by their content, and photos that merely look alike are not."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.data.making import save
from vision_uq import open_dataset
from vision_uq.data.fingerprints import copies_among, fingerprint


def scene(seed, height=180, width=240):
    """Blobs of several sizes."""
    rng = np.random.default_rng(seed)
    layers = (cv2.resize(rng.random((height // x, width // x, 3)), (width, height)) for x in (4, 10, 30))
    return (80 * sum(layers)).astype(np.uint8)


def compressed(photo, quality=70):
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))


CHANGES = {
    "compressed": compressed,
    "halved": lambda photo: np.array(Image.fromarray(photo).reduce(2)),
    "squared": lambda photo: np.array(Image.fromarray(photo).resize((224, 224))),
    "brighter": lambda photo: cv2.convertScaleAbs(photo, alpha=1.4, beta=10),
    "mirrored": np.fliplr,
    "turned": np.rot90,
    "all at once": lambda photo: compressed(cv2.resize(np.flipud(photo) // 3 * 2, (160, 120))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_photo_is_a_copy_of_its_original_alone(change):
    photos = [*map(scene, range(8)), CHANGES[change](scene(3)), np.zeros((9, 9, 3), np.uint8), 0 * scene(0)]
    assert copies_among([fingerprint(photo) for photo in photos]) == [[3, 8]]


def test_the_frames_of_a_slow_pan_are_no_copies_but_one_saved_again_is():
    wide = scene(0, 360, 700)
    frames = [cv2.resize(wide[:, left : left + 660], (330, 180), interpolation=cv2.INTER_AREA) for left in range(30)]
    assert copies_among([fingerprint(x) for x in (*frames, compressed(frames[7], 90))]) == [[7, 30]]


def test_small_things_before_one_background_are_no_copies():
    photos = [cv2.circle(scene(0), (20 + 5 * step, 30 + 3 * step), 3, (0, 0, 0), -1) for step in range(40)]
    assert not copies_among([fingerprint(photo) for photo in photos])


def test_a_fingerprint_says_nothing_of_where_things_are():
    """Giving each cosine another sign scrambles a picture, and mirroring is one such choice."""
    photo = scene(0, 96, 96)
    assert fingerprint(photo) == fingerprint(photo[::-1, ::-1])
    assert len(fingerprint(photo)) < 180


@pytest.mark.filterwarnings("ignore:.*gives no splits")
def test_a_made_split_keeps_augmented_copies_together(tmp_path):
    for number in range(10):
        for name in ("compressed", "brighter", "mirrored"):
            save(tmp_path / f"images/{name}{number}.png", photo := CHANGES[name](scene(number)))
            save(tmp_path / f"masks/{name}{number}.png", photo[..., 0] > 120)

    def splits_of_photos(**options):
        return {(frame.name[-1], frame.split) for frame in open_dataset(tmp_path, "all", **options).frames}

    assert sorted(split for _, split in splits_of_photos()) == ["test"] * 2 + ["train"] * 7 + ["val"]
    assert len(splits_of_photos(find_copies=False)) > 10
