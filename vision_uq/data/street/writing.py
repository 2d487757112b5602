"""The street as two data sets on disk: masks in CamVid's layout, and poses in that of 7-Scenes."""

from dataclasses import astuple
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION
from vision_uq.data.images import write_image
from vision_uq.data.readers.seven_scenes import CAMERA_FILE, RELATIVE_FOCAL
from vision_uq.data.street.renderer import Renderer, Rendering
from vision_uq.data.street.scene import CLASSES, VOID, build_street, drive
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.files import write_text
from vision_uq.runtime.progress import track

LANES = {"train": (-1.4, 0.2, 1.4, -0.6, 1.0, -1.0, 0.6, -0.2), "test": (-0.8, 0.4)}
OCCLUDED_EVERY = 4
UNKNOWNS = "unknowns"


def write_street(folder: Path, size: tuple[int, int] = (144, 192), frames_a_drive: int = 40) -> None:
    """Render eight training drives and two test drives at `size` (height, width).

    `folder/segmentation` and `folder/relocalisation` get the same photos. In every fourth test frame, an object of no
    class hides part of the view. Its pixels are void, and `folder/unknowns` holds those frames with masks of it.
    """
    rng = np.random.default_rng(1)
    renderer = Renderer(build_street())
    camera = _camera(*size)
    masks, poses = folder / SEGMENTATION, folder / RELOCALISATION
    drives = list(enumerate(((split, lane) for split, lanes in LANES.items() for lane in lanes), start=1))
    for number, (split, lane) in track(drives, "Rendering the street"):
        for index, pose in enumerate(drive(rng, lane, frames_a_drive)):
            view = renderer.render(camera, pose)
            name = f"drive{number:02d}_{index:04d}.png"
            if split == "test" and index % OCCLUDED_EVERY == OCCLUDED_EVERY - 1:
                write_image(folder / UNKNOWNS / "masks" / name, _occlude(rng, view).astype(np.uint8))
                write_image(folder / UNKNOWNS / "images" / name, view.image)
            write_image(masks / split / name, view.image)
            write_image(masks / f"{split}annot" / name, view.mask)
            write_posed_frame(poses / f"seq-{number:02d}", index, view.image, pose)
    write_text(masks / "classes.txt", "\n".join(CLASSES) + "\n")
    for wanted in LANES:
        listed = "".join(f"sequence{number}\n" for number, (split, _) in drives if split == wanted)
        write_text(poses / f"{wanted.capitalize()}Split.txt", listed)


def write_posed_frame(sequence: Path, index: int, image: np.ndarray, pose: np.ndarray) -> None:
    """A rendered RGB uint8 image (H, W, 3) and its camera-to-world pose (4, 4), as 7-Scenes keeps them."""
    if not index or not (sequence / CAMERA_FILE).exists():
        write_text(sequence / CAMERA_FILE, " ".join(map(str, astuple(_camera(*image.shape[:2]))[:6])) + "\n")
    write_image(sequence / f"frame-{index:06d}.color.png", image)
    write_text(sequence / f"frame-{index:06d}.pose.txt", "".join(" ".join(map(str, row)) + "\n" for row in pose))


def _camera(height: int, width: int) -> Camera:
    return Camera.centred(width, height, RELATIVE_FOCAL * width)


def _occlude(rng: np.random.Generator, view: Rendering) -> np.ndarray:
    """Draw a striped balloon close to the lens, and return where it is (H, W)."""
    height, width = view.mask.shape
    y, x = np.ogrid[:height, :width]
    across, down = rng.uniform(0.25, 0.75, 2)
    radius = rng.uniform(0.2, 0.45) * height
    covered = np.hypot(x - across * width, y - down * height) < radius
    stripes = (x + y) * 12 // width % 2 == 0
    colours = rng.uniform(0, 255, (2, 3))
    view.image[covered] = colours[stripes[covered].astype(int)]
    view.mask[covered] = VOID
    return covered
