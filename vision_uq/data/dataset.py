"""A data set: a list of frames on disk, read one sample at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import overload

import numpy as np

from vision_uq.data.groups import group_numbers, groups_named_by
from vision_uq.data.images import read_header, read_image, upright_size
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.masks import VOID, MaskCoding, MaskPixels
from vision_uq.data.orientation import UPRIGHT, made_on_stored, turn_upright
from vision_uq.data.shapes import commonest
from vision_uq.data.spacing import evenly_spaced
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import DataError

SEGMENTATION = "segmentation"
RELOCALISATION = "relocalisation"
SPLITS = ("train", "val", "test")
# The split of a frame whose data set gives none.
UNSPLIT = ""


@dataclass(frozen=True)
class MaskFile:
    """`tag` is what the file's path says besides its photo's name, such as the class that it marks."""

    path: Path
    tag: str = ""


@dataclass(frozen=True)
class Identity:
    """What a photo is known by: the `digest` of its very pixels, and a `fingerprint` that its copies nearly share."""

    digest: str
    fingerprint: str | None


@dataclass(frozen=True, eq=False)
class Frame:
    """Where a photo and its label are. `name` is unique in the data set; frames of one `run` form a video."""

    name: str
    split: str
    image_path: Path
    # The mask is these files, merged. With none, it is all background.
    masks: tuple[MaskFile, ...] = ()
    camera_to_world: np.ndarray | None = None
    run: str = ""
    # Focal length as a share of the image's longer side, so that it holds for resized copies of the data.
    relative_focal: float | None = None
    # The camera at some image size. It wins over `relative_focal`.
    camera: Camera | None = None
    # Makes the mask (H, W), where that is no image file.
    draw_mask: Callable[[], np.ndarray] | None = None
    # The file and line that list the frame, for messages.
    source: str = ""
    # Frames of one group show the same thing, such as one part. None is a group of its own.
    group: str | None = None
    # A person chose to label it, such as from a review queue. It is no random sample, so it can only train.
    reviewed: bool = False
    # Kept once the photo has been read.
    identity: Identity | None = None
    # The indices of the classes in its mask, once `check_frames` has read that.
    holds: frozenset[int] = frozenset()

    @property
    def mask_path(self) -> Path | None:
        """The first of the mask's files."""
        return self.masks[0].path if self.masks else None

    def camera_at(self, width: int, height: int) -> Camera | None:
        """The intrinsics for the photo at this size, where they are known."""
        if self.camera:
            return self.camera.resized(width, height)
        return Camera.centred(width, height, self.relative_focal * max(width, height)) if self.relative_focal else None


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
    # Of a video's frame, in seconds.
    time: float | None = None
    # Of an unlabelled photo, its file.
    path: Path | None = None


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
    coding: MaskCoding = field(default_factory=MaskCoding)
    # The masks' palettes disagree, so their colours are the labels.
    expand_palettes: bool = False
    # Where each mask file marks one class, that class's index, by the file's tag.
    tag_classes: Mapping[str, int] = field(default_factory=dict)
    # Which way up the labels of photos with an EXIF orientation are, where their shape does not tell.
    labels_on: str | None = None
    # The data gave no splits, so they were made.
    made_splits: bool = False
    # The data gave no class names, so they were made.
    made_classes: bool = False
    # The values of deep photos that become black and white.
    window: tuple[float, float] | None = None
    # The channels to use of each photo.
    bands: tuple[int, ...] | None = None
    # The user gave the window, so a model's own does not replace it.
    window_given: bool = False
    # The regular expression that named the frames' groups. An empty one names none; None lets a model use its own.
    group_pattern: str | None = None
    # Whether photos that look like copies of one another are taken to be so.
    find_copies: bool = True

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

    @property
    def intensity(self) -> IntensityMapping:
        return IntensityMapping(self.window, self.bands)

    def with_intensity(self, intensity: IntensityMapping) -> "Dataset":
        if intensity == self.intensity:
            return self
        frames = tuple(replace(x, identity=None) if x.identity else x for x in self.frames)  # their pixels change
        return replace(self, frames=frames, window=intensity.window, bands=intensity.bands)

    def photo(self, frame: Frame) -> np.ndarray:
        """RGB uint8 (H, W, 3), without the label."""
        return read_image(frame.image_path, self.intensity)

    def photo_size(self, frame: Frame) -> tuple[int, int]:
        """The upright photo's (width, height), from its header."""
        return upright_size(frame.image_path)

    def typical(self) -> Sample:
        """The first sample of the commonest shape and camera. No other photo is decoded."""
        sizes = [self.photo_size(frame) for frame in self.frames]
        return self[commonest(sizes, [frame.camera for frame in self.frames])]

    def read(self, frame: Frame) -> Sample:
        image = self.photo(frame)
        mask = self._read_mask(frame, image) if self.task == SEGMENTATION else None
        return Sample(frame.name, image, mask, frame.camera_to_world, frame.camera_at(*image.shape[1::-1]))

    def with_frames(self, frames: Iterable[Frame]) -> "Dataset":
        return replace(self, frames=tuple(frames))

    def where(self, chosen: Iterable[bool]) -> "Dataset":
        """The frames whose flag in `chosen` (N,) is true."""
        return self.with_frames(compress(self.frames, chosen))

    @property
    def groups(self) -> np.ndarray:
        """Each frame's group (N,), numbered from 0 in order of appearance. A frame without a group is its own."""
        return group_numbers([frame.group for frame in self.frames])

    @property
    def group_count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    def evenly(self, most: int) -> "Dataset":
        """All the frames of at most this many groups, which are spread evenly over the data."""
        return self.where(np.isin(self.groups, evenly_spaced(self.group_count, most)))

    def grouped_by(self, pattern: str) -> "Dataset":
        """With the groups that this regular expression finds in the frames' names."""
        groups = groups_named_by(pattern, [frame.name for frame in self.frames])
        frames = (replace(x, group=group) if group else x for x, group in zip(self.frames, groups, strict=True))
        return replace(self.with_frames(frames), group_pattern=pattern)

    def split(self, name: str) -> "Dataset":
        """The frames of one split, which may be none."""
        return self.with_frames(frame for frame in self.frames if frame.split == name)

    @property
    def poses(self) -> np.ndarray:
        """Every frame's camera-to-world matrix, (N, 4, 4)."""
        return np.array([frame.camera_to_world for frame in self.frames], dtype=np.float64).reshape(-1, 4, 4)

    def pixel_counts(self, mask: np.ndarray) -> np.ndarray:
        """The pixels of each class in a mask, and then the void ones: (C + 1,)."""
        counts = np.bincount(mask[mask != self.ignore_index], minlength=len(self.classes))
        return np.r_[counts, mask.size - counts.sum()]

    def _read_mask(self, frame: Frame, image: np.ndarray) -> np.ndarray:
        if frame.draw_mask:
            return self._checked_mask(self._upright(frame.draw_mask(), frame), image, f"of {frame.source}")
        layers = [self._read_layer(file, frame, image) for file in frame.masks]
        if len(layers) == 1:
            return layers[0]
        merged = np.zeros(image.shape[:2], np.result_type(np.uint8, *layers))
        # Small regions lie over large ones.
        for layer in sorted(layers, key=np.count_nonzero, reverse=True):
            merged = np.where(layer == 0, merged, layer)
        return merged

    def _read_layer(self, file: MaskFile, frame: Frame, image: np.ndarray) -> np.ndarray:
        mask = self.coding(MaskPixels.read(file.path, self.expand_palettes))
        if self.tag_classes:
            mask = np.where(mask == 1, np.uint8(self.tag_classes[file.tag]), mask)
        return self._checked_mask(self._upright(mask, frame, file.path), image, file.path)

    def _upright(self, mask: np.ndarray, frame: Frame, path: Path | None = None) -> np.ndarray:
        """The mask turned like its photo, unless it was made on the upright photo or has its own EXIF tag."""
        stored_size, turn = read_header(frame.image_path)
        if turn == UPRIGHT or (path and path.suffix.lower() != ".npy" and read_header(path)[1] != UPRIGHT):
            return mask
        if made_on_stored(frame.image_path, mask.shape[::-1], stored_size, turn, self.labels_on):
            return np.ascontiguousarray(turn_upright(mask, turn))
        return mask

    def _checked_mask(self, mask: np.ndarray, image: np.ndarray, path: object) -> np.ndarray:
        if mask.shape != image.shape[:2]:
            sizes = [f"{array.shape[1]}x{array.shape[0]}" for array in (mask, image)]
            raise DataError(f"The mask {path} is {sizes[0]}, but its image is {sizes[1]}. They must be one size.")
        stray = mask[((mask >= len(self.classes)) | (mask < 0)) & (mask != self.ignore_index)]
        if stray.size:
            raise DataError(
                f"The mask {path} holds the value {stray[0]}, but the classes are 0-{len(self.classes) - 1} and void "
                f"is {self.ignore_index}. List the classes in classes.txt, as 'VALUE NAME' if values have gaps, or set "
                "data.ignore_index. If each object has its own number, set data.binary=true."
            )
        return mask.astype(np.uint8, copy=False) if 0 <= self.ignore_index <= VOID else mask
