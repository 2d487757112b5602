"""Noticing that a user's own network was trained on other inputs than it is given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing, as_batch
from vision_uq.data.spacing import evenly_spaced
from vision_uq.runtime.errors import ConfigError, SamplingError
from vision_uq.runtime.progress import track
from vision_uq.segmentation.inference.engine import SINGLE_PASS, Inference, Query
from vision_uq.segmentation.inference.finalising import finalise

# (mean, std) for RGB in [0, 1]: ImageNet's, none, from -1 to 1, from 0 to 255, and Caffe's.
_USUAL = (
    (IMAGENET_MEAN, IMAGENET_STD),
    ((0.0,) * 3, (1.0,) * 3),
    ((0.5,) * 3, (0.5,) * 3),
    ((0.0,) * 3, (0.003922,) * 3),
    (IMAGENET_MEAN, (0.003922,) * 3),
)
# Another input is far better if it adds this much mean IoU, both to the present one's and to a constant answer's.
FAR_BETTER = 0.15
# The first few frames choose among the other inputs, and more of them confirm the choice.
_CHOOSING_FRAMES = 4
_CONFIRMING_FRAMES = 16


def check_normalisation(inference: Inference, frames: Dataset, device: torch.device) -> None:
    """It is an error if the network labels the frames far better under another usual normalisation or channel order."""
    inference = replace(inference, detector=None, reference=None)

    def confusion(preprocessing: Preprocessing, count: int) -> np.ndarray:
        places = evenly_spaced(len(frames), count)
        chosen = frames.with_frames(frames.frames[place] for place in places)
        return _confusion(replace(inference, preprocessing=preprocessing), chosen, device)

    own = inference.preprocessing
    scores = {own: _mean_iou(confusion(own, _CHOOSING_FRAMES))}
    if scores[own] > 1 - FAR_BETTER:
        return
    for other in track([x for x in _usual_inputs(own) if x != own], "Trying other normalisations"):
        with suppress(SamplingError):  # inputs of the wrong range can overflow
            scores[other] = _mean_iou(confusion(other, _CHOOSING_FRAMES))
    best = max(scores, key=scores.__getitem__)
    if scores[best] < scores[own] + FAR_BETTER / 2:
        return
    now, then = confusion(own, _CONFIRMING_FRAMES), confusion(best, _CONFIRMING_FRAMES)
    truths = now.sum(axis=1)
    constant = truths.max() / truths.sum() / np.count_nonzero(truths)
    if _mean_iou(then) >= max(_mean_iou(now), constant) + FAR_BETTER:
        raise ConfigError(
            f"The network gets {now.trace() / now.sum():.0%} of the pixels right (mean IoU {_mean_iou(now):.2f}), but "
            f"{then.trace() / then.sum():.0%} ({_mean_iou(then):.2f}) under another normalisation. Wrap it with the "
            f"one that it was trained on, which seems to be mean={best.mean}, std={best.std}, bgr={best.bgr}."
        )


def _usual_inputs(own: Preprocessing) -> Iterator[Preprocessing]:
    """The channels in either order, or grey if that is what the network takes."""
    for mean, std in ((own.mean, own.std), *_USUAL):
        if len(own.mean) == 1:
            yield replace(own, mean=(round(float(np.mean(mean)), 6),), std=(round(float(np.mean(std)), 6),))
        else:
            yield from (replace(own, mean=mean, std=std, bgr=bgr) for bgr in (False, True))


def _confusion(inference: Inference, frames: Dataset, device: torch.device) -> np.ndarray:
    """Pixels by true and by predicted class (C, C), from one pass without dropout."""
    classes = inference.classes
    counts = np.zeros(classes**2, dtype=int)
    for sample in map(inference.preprocessing.shrink_sample, frames):
        assert sample.mask is not None
        images = as_batch(sample.image).to(device)
        estimate = next(inference.estimates(images, [Query(SINGLE_PASS, False)], seed=0))
        labels = finalise(estimate, images, None, None, True).labels[0].numpy(force=True)
        known = sample.mask != frames.ignore_index
        counts += np.bincount(sample.mask[known].astype(int) * classes + labels[known], minlength=classes**2)
    return counts.reshape(classes, classes)


def _mean_iou(confusion: np.ndarray) -> float:
    """Over the classes that the masks hold. It is 1 where nothing is labelled, since nothing is wrong."""
    truths = confusion.sum(axis=1)
    unions = truths + confusion.sum(axis=0) - confusion.diagonal()
    return float((confusion.diagonal()[truths > 0] / unions[truths > 0]).mean()) if truths.any() else 1.0
