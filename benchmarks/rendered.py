"""Independent random views of the rendered street, as a data set on disk."""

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


def random_views(folder: Path, train: int, test: int, seed: int) -> Dataset:
    """So many frames for each split, all drawn from the region that the demo's drives cover."""
    rng, renderer = np.random.default_rng(seed), Renderer(build_street())
    for number, (split, count) in enumerate((("Train", train), ("Test", test)), start=1):
        for index in track(range(count), "Rendering"):
            pose = camera_pose(*rng.uniform((0, -1.4, -22, -3), (PATH_LENGTH, 1.4, 22, 3)))
            write_posed_frame(folder / f"seq-{number:02d}", index, renderer.render(CAMERA, pose).image, pose)
        (folder / f"{split}Split.txt").write_text(f"sequence{number}\n")
    return vision_uq.open_dataset(folder, split=None)
