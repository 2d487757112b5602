"""Starting a training run from a saved model."""

import logging
from collections.abc import Callable
from dataclasses import replace

from vision_uq.core.predictor import Predictor
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.training import TrainSettings
from vision_uq.settings.values import as_override, flatten
from vision_uq.splits.provenance import Provenance
from vision_uq.training.objective import Objective

logger = logging.getLogger(__name__)

Create = Callable[[TrainSettings, Dataset, Preprocessing, Provenance], tuple[Predictor, Objective]]


def create_from_saved(
    saved: Predictor, create: Create, settings: TrainSettings, frames: Dataset, provenance: Provenance
) -> tuple[Predictor, Objective]:
    """The model of the settings, with the weights and the input size of the `saved` one.

    Whatever that model had learnt from, the new one has too.
    """
    earlier = saved.description.trained_on.manifest
    manifest = provenance.manifest
    if not earlier.digests("trained") and _holds_out_other_frames(saved.description.trained_on, provenance, frames):
        raise ConfigError(
            f"{settings.init} does not know its training frames, and some would now be held out as new ones. Load "
            "it, call its record_training(frames), and save it."
        )
    for role in ("trained", "validated"):
        manifest = manifest.adding(role, earlier.having(role))
    provenance = replace(provenance, manifest=manifest)
    preprocessing = saved.description.preprocessing
    without_downloads = replace(settings, model=replace(settings.model, pretrained=False))
    model, objective = create(without_downloads, frames, preprocessing, provenance)
    theirs, ours = (flatten(one.description.model, "model.") for one in (saved, model))
    try:
        model._take_weights(saved)
    except RuntimeError as error:
        unlike = [key for key in theirs if theirs[key] != ours.get(key) and key != "model.pretrained"]
        listed = " ".join(as_override(key, theirs[key]) for key in unlike[:6])
        raise ConfigError(
            f"The weights of {settings.init} do not fit this model. Use the experiment that made it, with {listed}."
        ) from error
    logger.info("Starting from %s, at its input size of %dx%d.", settings.init, *preprocessing.scaled_size[::-1])
    return model, objective


def _holds_out_other_frames(earlier: Provenance, now: Provenance, frames: Dataset) -> bool:
    """Whether this is the earlier data, by its folder or its names, and is divided in another way."""
    held_earlier, held_now = (one.manifest.names("holdout") for one in (earlier, now))
    names = held_now | {frame.name for frame in frames.frames}
    is_same_data = earlier.folder_digest == now.folder_digest or bool(held_earlier and held_earlier <= names)
    return is_same_data and not held_now <= held_earlier
