"""Views of rendered streets, as data sets on disk."""

from pathlib import Path

import numpy as np

import vision_uq
from vision_uq.data.dataset import Dataset
from vision_uq.data.readers.seven_scenes import RELATIVE_FOCAL
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import PATH_LENGTH, build_street, camera_pose
from vision_uq.data.street.writing import write_posed_frame
from vision_uq.runtime.progress import track

CAMERA = vision_uq.Camera.centred(192, 144, RELATIVE_FOCAL * 192)
# Between two streets, in metres.
BLOCK = 50


def random_views(folder: Path, train: int, test: int, seed: int) -> Dataset:
    """So many frames for each split, all drawn from the region that the demo's drives cover."""
    rng, renderer = np.random.default_rng(seed), Renderer(build_street())
    for number, (split, count) in enumerate((("Train", train), ("Test", test)), start=1):
        for index in track(range(count), "Rendering"):
            pose = camera_pose(*rng.uniform((0, -1.4, -22, -3), (PATH_LENGTH, 1.4, 22, 3)))
            write_posed_frame(folder / f"seq-{number:02d}", index, renderer.render(CAMERA, pose).image, pose)
        (folder / f"{split}Split.txt").write_text(f"sequence{number}\n")
    return vision_uq.open_dataset(folder, split=None)


def filmed_streets(folder: Path, streets: int, frames: int, test: int) -> Dataset:
    """A winding walk of so many `frames` down each of several different streets, and `test` views beside the walks."""
    rng = np.random.default_rng(0)
    for street in track(range(streets), "Rendering"):
        renderer = Renderer(build_street(street))
        walk = [(x, 0.6 * np.sin(x / 2), 15 * np.cos(x / 3)) for x in np.linspace(0, PATH_LENGTH, frames)]
        beside = rng.uniform((1, -0.8, -15), (PATH_LENGTH - 1, 0.8, 15), (-(-test // streets), 3))
        for number, places in ((2 * street + 1, walk), (2 * street + 2, beside)):
            for index, place in enumerate(places):
                pose = camera_pose(*place)
                image = renderer.render(CAMERA, pose).image
                pose[1, 3] += BLOCK * street
                write_posed_frame(folder / f"seq-{number:02d}", index, image, pose)
    for first, split in enumerate(("Train", "Test"), start=1):
        (folder / f"{split}Split.txt").write_text("".join(f"sequence{2 * x + first}\n" for x in range(streets)))
    return vision_uq.open_dataset(folder, split=None)
