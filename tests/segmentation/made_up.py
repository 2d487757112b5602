"""Results for probabilities that no network gave."""

import numpy as np
import torch

from vision_uq.data.preprocessing import as_batch, unit_range
from vision_uq.segmentation.calibration.looks import looks_of
from vision_uq.segmentation.inference.estimates import LOOKS, MEAN, HeldEstimate
from vision_uq.segmentation.inference.finalising import finalise
from vision_uq.segmentation.results import Segmentation


def result_of(p, classes, calibration=None, samples=1, photo=None):
    """From raw probabilities (C, H, W). The samples have no spread."""
    mean = torch.tensor(p, dtype=torch.float32)[None]
    tensors = {MEAN: mean, "mutual_information": 0 * mean[:, 0], "variance": 0 * mean[:, 0]}
    photo = np.zeros((*p.shape[1:], 3), np.uint8) if photo is None else photo
    images = as_batch(photo)
    estimate = HeldEstimate(tensors, p.shape[1:], samples, {LOOKS: looks_of(unit_range(images))})
    batch = finalise(estimate, images, calibration)
    return Segmentation._of(batch, photo, classes, ())
