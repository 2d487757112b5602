"""Which unlabelled photos to label next."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job, read_samples, run
from vision_uq.data.dataset import Sample
from vision_uq.data.photos import ImageSource, as_photo
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.progress import track
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.settings import DUPLICATE_CORRELATION

THUMBNAIL = (16, 12)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A photo's mean mutual information in nats, and its thumbnail as a vector of zero mean and unit length."""

    information: float
    thumbnail: np.ndarray

    @classmethod
    def of(cls, sample: Sample, found: Arrays) -> "Candidate":
        small = cv2.resize(np.ascontiguousarray(sample.image), THUMBNAIL, interpolation=cv2.INTER_AREA).ravel()
        # The extra entry makes blank photos duplicates of each other.
        centred = np.r_[small - small.mean(), 1].astype(np.float32)
        return cls(float(found["information"]), centred / np.linalg.norm(centred))


def ranking_job(model: object, count: int, samples: int, seed: int) -> Job[Candidate]:
    """Check the request, and return the work on each photo. One number comes back from the device."""
    if not isinstance(model, Segmenter):
        raise ConfigError("Only a segmentation model can choose what to label.")
    if count < 1 or samples < 2:
        raise ConfigError("Choosing what to label needs a count of at least 1, and at least 2 samples.")

    def compute(batch: Batch) -> dict[str, Tensor]:
        result = model.predict_batch(batch.images, samples, seed)
        if result.samples < 2:
            raise ConfigError(
                "Choosing what to label needs mutual information, so a model with dropout or an ensemble."
            )
        return {"information": result.mutual_information.mean(dim=(1, 2))}

    return Job(compute, Candidate.of)


def choose(candidates: Sequence[Candidate], count: int, duplicate: float = DUPLICATE_CORRELATION) -> list[int]:
    """The places of up to `count` candidates, most informative first, without near-duplicates of an earlier one."""
    chosen: list[int] = []
    for index in sorted(range(len(candidates)), key=lambda index: -candidates[index].information):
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
) -> list[int]:
    """Indices into `images` (paths or RGB uint8 arrays) of up to `count` to label, by falling mutual information.

    A photo is left out if its thumbnail correlates by `duplicate` or more with that of one already chosen.
    """
    job, photos = ranking_job(model, count, samples, seed), read_samples(lambda x: Sample("", as_photo(x)), images)
    return choose(list(track(run(job, photos, model.device), "Ranking", len(images))), count, duplicate)
