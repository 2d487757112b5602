"""Running a relocaliser's network and its estimator on photos: alone, in a batch, or as a job of the pipeline."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job
from vision_uq.core.sources import SampleSource
from vision_uq.data.dataset import Sample
from vision_uq.data.exif import read_exif
from vision_uq.data.preprocessing import unit_range
from vision_uq.data.redrawing import redraw
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.estimator import PoseEstimator, Query
from vision_uq.relocalisation.finalising import Appearance, as_localisation, finalise
from vision_uq.relocalisation.intrinsics import NO_TRAINING_CAMERA, Intrinsics, choose_intrinsics
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.results import Localisation, LocalisationBatch
from vision_uq.runtime.devices import fetch
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples

# A photo whose grey levels (0 to 1) vary less than this is blank, however well its patches agree.
BLANK_CONTRAST = 1 / 255
Tensors = dict[str, Tensor]


class PoseModel(Protocol):
    """The parts of a `Relocaliser` that the functions behind its methods use."""

    source: SampleSource
    description: RelocaliserDescription
    estimator: PoseEstimator
    device: torch.device


def photo_intrinsics(model: PoseModel, size: tuple[int, ...], camera: Camera | None, source: object) -> Intrinsics:
    """For a photo of this (height, width). It was read from `source`, which may have EXIF tags."""
    known = model.description.camera
    if camera is not None and not known:
        raise ConfigError(NO_TRAINING_CAMERA)
    return choose_intrinsics(size[1], size[0], camera, read_exif(source if known else None), known)


def run_trunk(model: PoseModel, images: Tensor, intrinsics: Intrinsics, samples: int = 1, seed: int = 0) -> Query:
    """Show RGB images (B, 3, H, W) to the network, as the training camera would have seen them."""
    check_samples(samples)
    redrawn = redraw(images, intrinsics.camera, model.description.camera)
    network = model.source.start(model.description.preprocessing(redrawn))
    return Query(images, intrinsics, network, model.source.describe(network.features), samples, seed)


def has_contrast(images: Tensor) -> Tensor:
    """(B,): false for those RGB images (B, 3, H, W) that are blank."""
    return unit_range(images[:, :, ::4, ::4]).mean(dim=1).std(dim=(1, 2), correction=0) > BLANK_CONTRAST


def appearance_of(images: Tensor, descriptors: Tensor, references: ReferenceViews) -> Appearance:
    """Of RGB images (B, 3, H, W) with these descriptors (B, D)."""
    found = {"has_contrast": has_contrast(images), "similarity": torch.full_like(descriptors[:, 0], math.nan)}
    if references:
        similarity, nearest = references.most_similar(descriptors)
        found |= {"similarity": similarity[:, 0], "nearest_view": nearest[:, 0]}
    return Appearance(**fetch(found)())


def localise(model: PoseModel, images: Tensor, intrinsics: Intrinsics, samples: int, seed: int) -> LocalisationBatch:
    """The results, on the host, for RGB images (B, 3, H, W) on the model's device."""
    query = run_trunk(model, images, intrinsics, samples, seed)
    appearance = appearance_of(images, query.descriptors, model.estimator.references)
    return finalise(model.estimator.estimate(query), appearance, model.description)


def by_camera(model: PoseModel, compute: Callable[[Tensor, Intrinsics], Tensors]) -> Callable[[Batch], Tensors]:
    """A job's `compute`, from one that needs a single camera. The EXIF tags of a batch's photos may differ."""

    def compute_batch(batch: Batch) -> Tensors:
        # A data set may state cameras that the model was trained without.
        known = model.description.camera
        cameras = [photo_intrinsics(model, x.image.shape, known and x.camera, x.path) for x in batch.samples]
        if len(set(cameras)) == 1:
            return compute(batch.images, cameras[0])
        parts = [compute(image[None], own) for image, own in zip(batch.images, cameras, strict=True)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    return compute_batch


def localisation_job(
    model: PoseModel, samples: int, seed: int = 0, pictures: bool = False, camera: Camera | None = None
) -> Job[Localisation]:
    """The work of `predict`. With `pictures`, matches can be drawn. A `camera` replaces the photos' own."""
    localise_batch = by_camera(model, lambda images, own: localise(model, images, own, samples, seed).tensors())

    def compute(batch: Batch) -> Tensors:
        return localise_batch(replace(batch, samples=[replace(x, camera=camera or x.camera) for x in batch.samples]))

    def finish(sample: Sample, found: Arrays) -> Localisation:
        return as_localisation(found, model.description, sample.image if pictures else None)

    return Job(compute, finish)
