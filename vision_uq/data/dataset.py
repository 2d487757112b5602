"""A data set: a list of frames on disk, read one sample at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import overload

import numpy as np

from vision_uq.data.images import read_image, read_mask
from vision_uq.errors import DataError
from vision_uq.geometry.cameras import Camera

SEGMENTATION, RELOCALISATION = "segmentation", "relocalisation"
SPLITS = ("train", "val", "test")
VOID = 255


@dataclass(frozen=True, eq=False)
class Frame:
    """Where a photo and its label are. `name` is unique in the data set; frames of one `run` form a video."""

    name: str
    split: str
    image_path: Path
    mask_path: Path | None = None
    camera_to_world: np.ndarray | None = None
    run: str = ""
    # Focal length as a share of the image's width, so that it holds for resized copies of the data.
    relative_focal: float | None = None
    # The camera at some image size. It wins over `relative_focal`.
    camera: Camera | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """`image` is RGB uint8 (H, W, 3), and `mask` (H, W) holds class indices.

    `camera_to_world` is float64 (4, 4) in OpenCV axes; `camera` holds the intrinsics of `image`, where known.
    `unknown` (H, W) marks the pixels of classes that are hidden from the model, if any are.
    """

    name: str
    image: np.ndarray
    mask: np.ndarray | None = None
    camera_to_world: np.ndarray | None = None
    camera: Camera | None = None
    unknown: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Dataset(Sequence[Sample]):
    """Frames with masks (`task` is segmentation) or with poses (relocalisation), whose lengths are in `units`."""

    root: Path
    format: str
    task: str
    frames: tuple[Frame, ...]
    classes: tuple[str, ...] = ()
    colours: tuple[tuple[int, int, int], ...] = ()
    ignore_index: int = VOID
    units: str = "metres"

    def __len__(self) -> int:
        return len(self.frames)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} {self.format} frames in {self.root})"

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...

    def __getitem__(self, index: int | slice) -> "Sample | Dataset":
        return self.with_frames(self.frames[index]) if isinstance(index, slice) else self.read(self.frames[index])

    def read(self, frame: Frame) -> Sample:
        image = read_image(frame.image_path)
        mask = self._read_mask(frame.mask_path, image) if frame.mask_path else None
        return Sample(frame.name, image, mask, frame.camera_to_world, _camera(frame, image))

    def with_frames(self, frames: Iterable[Frame]) -> "Dataset":
        return replace(self, frames=tuple(frames))

    def split(self, name: str) -> "Dataset":
        """The frames of one split, which may be none."""
        return self.with_frames(frame for frame in self.frames if frame.split == name)

    @property
    def poses(self) -> np.ndarray:
        """Every frame's camera-to-world matrix, (N, 4, 4)."""
        return np.array([frame.camera_to_world for frame in self.frames], dtype=np.float64).reshape(-1, 4, 4)

    def _read_mask(self, path: Path, image: np.ndarray) -> np.ndarray:
        mask = read_mask(path)
        if mask.shape != image.shape[:2]:
            sizes = [f"{array.shape[1]}x{array.shape[0]}" for array in (mask, image)]
            raise DataError(f"The mask {path} is {sizes[0]}, but its image is {sizes[1]}. They must be one size.")
        stray = mask[((mask >= len(self.classes)) | (mask < 0)) & (mask != self.ignore_index)]
        if stray.size:
            raise DataError(
                f"The mask {path} holds the value {stray[0]}, but the classes are 0-{len(self.classes) - 1} and void "
                f"is {self.ignore_index}. List the classes in classes.txt, or set data.ignore_index."
            )
        return mask


def _camera(frame: Frame, image: np.ndarray) -> Camera | None:
    height, width = image.shape[:2]
    if frame.camera:
        return frame.camera.resized(width, height)
    return Camera.centred(width, height, frame.relative_focal * width) if frame.relative_focal else None
