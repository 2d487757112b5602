"""A data set from any sequence of (photo, label) pairs, such as a list or a torch `Dataset`."""

import os
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION, Dataset, Frame, Sample
from vision_uq.data.images import AS_STORED
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.masks import GREY, VOID, MaskPixels, palettes_disagree
from vision_uq.data.photos import as_photo, describe
from vision_uq.data.readers.paths import frame_name
from vision_uq.data.readers.poses import as_pose, pose_from_matrix, rotation_from_wxyz
from vision_uq.drawing.colours import Colour
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.progress import track

IN_MEMORY = "pairs"


class _Pairs:
    """A user's pairs, by the names of their frames. Threads take turns, since the sequence may keep a file open."""

    def __init__(self, pairs: Any) -> None:
        if isinstance(pairs, str | os.PathLike) or not (hasattr(pairs, "__getitem__") and hasattr(pairs, "__len__")):
            raise DataError(
                f"Expected an opened data set or a sequence of (photo, label) pairs, not {describe(pairs)}. Use "
                "vision_uq.open_dataset(folder, split), or list(pairs)."
            )
        if not len(pairs):
            raise DataError("There are no frames in the sequence.")
        self._pairs = pairs
        self._lock = threading.Lock()
        self.places = {name: place for place, name in enumerate(self._names())}

    def __getitem__(self, name: str) -> tuple[Any, Any]:
        with self._lock:
            pair = self._pairs[self.places[name]]
        if isinstance(pair, Sample):
            return pair.image, pair.camera_to_world if pair.mask is None else pair.mask
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise DataError(f"Frame {self.label(name)} must be a (photo, label) pair, not {describe(pair)}.")
        return pair[0], pair[1]

    def label(self, name: str) -> str:
        """For messages: the frame's place in the sequence, and its name if it has one of its own."""
        place = self.places[name]
        return str(place) if name == f"{place:06d}" else f"{place} ({name})"

    def _names(self) -> list[str]:
        """The photos' file names, with as many of their folders as tell them apart. Other photos are numbered."""
        # A torch data set may decode a photo for each item, so the rest is looked at only if the first has a name.
        named = _own_name(self._pairs[0])
        paths = [(named and _own_name(self._pairs[place])) or f"{place:06d}" for place in range(len(self._pairs))]
        parts = [path.split("/") for path in paths]
        if isinstance(self._pairs[0], Sample):
            names = paths
        else:
            candidates = (["/".join(own[-depth:]) for own in parts] for depth in range(1, max(map(len, parts)) + 1))
            names = next(names for names in candidates if len({*names}) == len({*paths}))
        seen = Counter[str]()
        for place, name in enumerate(names):
            seen[name.casefold()] += 1
            if seen[name.casefold()] > 1:
                names[place] = f"{name}~{seen[name.casefold()]}"
        return names


def _own_name(pair: Any) -> str:
    if isinstance(pair, Sample):
        return frame_name(pair.name)
    is_path = isinstance(pair, tuple | list) and pair and isinstance(pair[0], str | os.PathLike)
    return frame_name(os.fspath(pair[0])) if is_path else ""


@dataclass(frozen=True, eq=False, repr=False)
class _PairedFrames(Dataset):
    pairs: _Pairs = field(kw_only=True)
    # In masks of only 0 and 255, 255 is the second class and not void.
    black_and_white: bool = field(default=False, kw_only=True)

    def photo(self, frame: Frame) -> np.ndarray:
        return any_photo(self.pairs[frame.name][0], self.intensity)

    def grouped_by(self, pattern: str) -> Dataset:
        """Photos that were only numbered have no name to find a group in."""
        is_numbered = any(self.pairs.label(frame.name) == str(self.pairs.places[frame.name]) for frame in self.frames)
        return super().grouped_by("" if is_numbered else pattern)

    def photo_size(self, frame: Frame) -> tuple[int, int]:
        height, width = self.photo(frame).shape[:2]
        return width, height

    def read(self, frame: Frame) -> Sample:
        photo, label = self.pairs[frame.name]
        image = any_photo(photo, self.intensity)
        if self.task == RELOCALISATION:
            return Sample(frame.name, image, camera_to_world=frame.camera_to_world)
        mask = _mask(label, self.pairs.label(frame.name))
        mask = mask // VOID if self.black_and_white else mask
        return Sample(frame.name, image, self._checked_mask(mask, image, f"of frame {self.pairs.label(frame.name)}"))


def has_labels(frames: Any) -> bool:
    """Whether these are a data set or (photo, label) pairs, and not photos alone."""
    if isinstance(frames, Dataset):
        return True
    first = frames[0] if hasattr(frames, "__getitem__") and hasattr(frames, "__len__") and len(frames) else None
    return isinstance(first, tuple | list) or (isinstance(first, Sample) and first.mask is not None)


def masked_frames(pairs: Any, classes: tuple[str, ...], colours: tuple[Colour, ...], void: int = VOID) -> Dataset:
    """A label holds class indices (H, W), and `void` where there is none: an array, a tensor, a PIL image or a path."""
    source = _Pairs(pairs)
    frames = tuple(Frame(name, "test", Path(name)) for name in source.places)
    data = _PairedFrames(Path(), IN_MEMORY, SEGMENTATION, frames, classes, colours, void, pairs=source)
    labels = takewhile(lambda label: isinstance(label, str | os.PathLike), (source[name][1] for name in source.places))
    if palettes_disagree(map(Path, labels)):
        raise DataError("The masks' palettes disagree, so their indices are no classes. Use vision_uq.open_dataset.")
    masks = (_mask(source[name][1], source.label(name)) for name in source.places)
    return replace(data, black_and_white=len(classes) == 2 and all(((x == 0) | (x == VOID)).all() for x in masks))


def posed_frames(pairs: Any, units: str) -> Dataset:
    """A label is camera-to-world, in OpenCV axes: a matrix (4, 4), or x y z qw qx qy qz."""
    source = _Pairs(pairs)
    frames = tuple(
        Frame(
            name, "test", Path(name), camera_to_world=_pose(source[name][1], f"The pose of frame {source.label(name)}")
        )
        for name in track(source.places, "Reading the poses")
    )
    return _PairedFrames(Path(), IN_MEMORY, RELOCALISATION, frames, units=units, pairs=source)


def any_photo(photo: Any, intensity: IntensityMapping = AS_STORED) -> np.ndarray:
    """A tensor is (C, H, W), as torchvision gives it."""
    if not isinstance(photo, Tensor):
        return as_photo(photo, intensity)
    if photo.is_floating_point():
        if not -0.01 <= photo.min() <= photo.max() <= 1.01:
            raise DataError("Float photos must lie in [0, 1]. Leave out Normalize: the model does that itself.")
        photo = (255 * photo.clamp(0, 1)).round().to(torch.uint8)
    return as_photo(photo.movedim(0, -1).numpy(force=True) if photo.ndim == 3 else photo.numpy(force=True), intensity)


def _array(label: Any) -> np.ndarray:
    return label.numpy(force=True) if isinstance(label, Tensor) else np.asarray(label)


def _mask(label: Any, name: str) -> np.ndarray:
    if isinstance(label, str | os.PathLike):
        pixels = MaskPixels.read(Path(label))
        if pixels.in_colour and (pixels.values % GREY).any():
            raise DataError(f"The mask {label} is in colour. For such masks, use vision_uq.open_dataset.")
        label = pixels.indices()
    mask = _array(label)
    if mask.ndim == 3 and 1 in (mask.shape[0], mask.shape[2]):
        mask = mask[0] if mask.shape[0] == 1 else mask[..., 0]
    if mask.ndim != 2 or mask.dtype.kind not in "biuf" or (mask.dtype.kind == "f" and (mask % 1 != 0).any()):
        raise DataError(
            f"The mask of frame {name} must hold whole class indices (H, W), and is {describe(mask)}. For masks "
            "in colour, use vision_uq.open_dataset."
        )
    return mask if mask.dtype == np.uint8 else mask.astype(np.int32)


def _pose(label: Any, where: str) -> np.ndarray:
    numbers = _array(label)
    if numbers.shape not in ((7,), (4, 4)) or numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise DataError(f"{where} must be a finite 4x4 matrix or x y z qw qx qy qz, and is {describe(numbers)}.")
    if numbers.ndim == 2:
        return pose_from_matrix(numbers.tolist(), where)
    return as_pose(rotation_from_wxyz(numbers[3:].tolist(), where), numbers[:3], where)
