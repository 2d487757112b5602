"""Which unlabelled photos to label next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job, read_samples, run
from vision_uq.data.dataset import Sample
from vision_uq.data.photos import ImageSource
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.progress import track
from vision_uq.segmentation.inference.engine import SINGLE_PASS
from vision_uq.segmentation.segmenter import Segmenter, check_measure, segment
from vision_uq.settings.commands import DUPLICATE_CORRELATION, RANKINGS

THUMBNAIL = (16, 12)
# The mean of a whole map would miss a small object, so `unknown` ranks by that of this share of the pixels.
MOST_UNKNOWN = 0.01


@dataclass(frozen=True, eq=False)
class Candidate:
    """The measure that a photo is ranked by, and its thumbnail as a vector of zero mean and unit length."""

    value: float
    thumbnail: np.ndarray

    @classmethod
    def of(cls, sample: Sample, found: Arrays) -> "Candidate":
        small = cv2.resize(np.ascontiguousarray(sample.image), THUMBNAIL, interpolation=cv2.INTER_AREA).ravel()
        # The extra entry makes blank photos duplicates of each other.
        centred = np.r_[small - small.mean(), 1].astype(np.float32)
        return cls(float(found["value"]), centred / np.linalg.norm(centred))


def ranking_job(model: object, count: int, samples: int, seed: int, by: str) -> Job[Candidate]:
    """Check the request, and return the work on each photo. One number comes back from the device."""
    if not isinstance(model, Segmenter):
        raise ConfigError("Only a segmentation model can choose what to label.")
    if by not in RANKINGS:
        raise ConfigError(f"Photos cannot be ranked by '{by}'. Choose from: {', '.join(RANKINGS)}.")
    if count < 1 or (samples < 2 and by == "mutual_information"):
        raise ConfigError("Choosing what to label needs a count of at least 1, and at least 2 samples.")
    check_measure(model, "unknown" if by == "novelty" else by)

    def compute(batch: Batch) -> dict[str, Tensor]:
        if by == "novelty":
            return {"value": next(segment(model, batch.images, [SINGLE_PASS], seed)).novelty}
        result = model.predict_batch(batch.images, samples, seed)
        if by == "unknown":
            pixels = result.unknown.flatten(1)
            return {"value": pixels.topk(math.ceil(MOST_UNKNOWN * pixels.shape[1]), sorted=False).values.mean(dim=1)}
        if result.samples < 2:
            raise ConfigError(
                "Choosing what to label needs mutual information, so a model with dropout or an ensemble. Or rank "
                "with by=unknown."
            )
        return {"value": result.mutual_information.mean(dim=(1, 2))}

    return Job(compute, Candidate.of)


def choose(candidates: Sequence[Candidate], count: int, duplicate: float = DUPLICATE_CORRELATION) -> list[int]:
    """The places of up to `count` candidates, most informative first, without near-duplicates of an earlier one."""
    chosen: list[int] = []
    for index in sorted(range(len(candidates)), key=lambda index: -candidates[index].value):
        if len(chosen) == count:
            break
        if all(candidates[index].thumbnail @ candidates[other].thumbnail < duplicate for other in chosen):
            chosen.append(index)
    return chosen


def choose_to_label(
    model: Segmenter,
    images: Sequence[ImageSource],
    count: int,
    samples: int = 40,
    seed: int = 0,
    duplicate: float = DUPLICATE_CORRELATION,
    by: str = RANKINGS[0],
) -> list[int]:
    """Choose the unlabelled photos whose labels would teach the model most.

    Args:
        model: The model so far.
        images: The candidates, as `predict` takes them.
        count: How many to choose, at most.
        samples: As for `predict`.
        seed: As for `predict`.
        duplicate: A photo is left out if its thumbnail correlates this well with that of one already chosen.
        by: `mutual_information` for what the model is unsure of, `unknown` for new objects, `novelty` for new scenes.

    Returns:
        Indices into `images`, the most useful first.

    Example:
        ```python
        next_round = [paths[index] for index in vision_uq.choose_to_label(model, paths, count=30)]
        ```
    """
    job = ranking_job(model, count, samples, seed, by)
    photos = read_samples(lambda image: Sample("", model.read_photo(image)), images)
    return choose(list(track(run(job, photos, model.device), "Ranking", len(images))), count, duplicate)
