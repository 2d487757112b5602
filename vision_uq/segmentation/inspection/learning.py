"""Gathering the good parts from a segmenter's training frames."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision_uq.data.crops import Crops
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import as_batch
from vision_uq.data.spacing import evenly_spaced
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.devices import fetch, to_device
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.segmentation.inference.engine import Inference
from vision_uq.segmentation.inspection.good_parts import GoodParts
from vision_uq.segmentation.inspection.lines import line_contrast
from vision_uq.segmentation.inspection.parts import background_of, defects_in
from vision_uq.splits.roles import FOLDS

# At most this many good photos, or crops of them, are read.
MOST_VIEWS = 160


def learn_good_parts(
    inference: Inference, frames: Dataset, folds: Sequence[int], device: torch.device
) -> GoodParts | None:
    """From training frames with these `folds`, which are made here if the model was not cross-validated.

    None if there is no background, or if fewer than two folds hold a good photo.
    """
    if background_of(frames.classes) is None:
        return None
    samples = read_ahead(frames, "Finding the good parts")
    good = np.flatnonzero([defects_in(sample, frames.classes, frames.ignore_index) == () for sample in samples])
    good = good[evenly_spaced(len(good), MOST_VIEWS)]
    photos = frames.with_frames(frames.frames[index] for index in good)
    own_folds = np.array(folds)[good] if folds else photos.groups % FOLDS
    if len({*own_folds}) < 2:
        return None

    preprocessing = inference.preprocessing
    each = min(8, MOST_VIEWS // len(photos)) if preprocessing.tiled else 1
    views = Crops(photos, preprocessing.scaled_size, each) if preprocessing.tiled else photos
    embeddings: dict[int, list[Tensor]] = defaultdict(list)
    lines = []
    for fold, view in zip(own_folds.repeat(each).tolist(), read_ahead(views, "Describing the good parts"), strict=True):
        framed = preprocessing.framed(to_device(as_batch(preprocessing.shrink_sample(view).image), device))
        features = inference.source.start(preprocessing.normalise(framed), embed=True).features
        embeddings[fold].append(features[EMBEDDING].half())
        lines.append(line_contrast(framed).amax(dim=(2, 3)))
    return GoodParts.fit({fold: _on_host(own) for fold, own in embeddings.items()}, _on_host(lines))


def _on_host(parts: Sequence[Tensor]) -> Tensor:
    return fetch({"all": torch.cat(list(parts))})()["all"]
