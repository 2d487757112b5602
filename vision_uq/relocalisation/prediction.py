"""A relocaliser on unlabelled photos."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job
from vision_uq.core.task import Prediction
from vision_uq.data.dataset import Sample
from vision_uq.drawing.overlays import captioned
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import Localisation
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.settings import FALSE_ALARMS, DataSettings, PredictSettings


def prediction_job(model: Relocaliser, settings: PredictSettings) -> Job[Prediction]:
    if settings.tiled:
        raise ConfigError("tiled is for segmentation models only.")
    if settings.false_alarms != FALSE_ALARMS:
        raise ConfigError("false_alarms is for segmentation models only.")
    camera = DataSettings(camera=settings.camera).parsed_camera()

    job = model.job(settings.samples, settings.seed)
    if camera and not model.description.camera:
        warn("The model does not know its training camera, so camera= has no effect.")

    def compute(batch: Batch) -> Mapping[str, Tensor]:
        return job.compute(replace(batch, samples=[replace(sample, camera=camera) for sample in batch.samples]))

    def finish(sample: Sample, found: Arrays) -> Prediction:
        result = job.finish(sample, found)
        pose = [*result.position.tolist(), *Rotation.from_matrix(result.camera_to_world[:3, :3]).as_quat().tolist()]
        row = {
            **dict(zip(("x", "y", "z", "qx", "qy", "qz", "qw"), pose, strict=True)),
            **{field: getattr(result, field) for field in ("score", "localised", "trusted", "novelty")},
            **{f"covariance_{i}{j}": float(result.covariance[i, j]) for i, j in np.ndindex(6, 6)},
        }
        raw = {
            name: getattr(result, name) for name in ("camera_to_world", "covariance", "raw_covariance") if settings.raw
        }
        return Prediction(
            row, captioned(sample.image, _describe(result, model.units)) if settings.overlays else None, raw=raw
        )

    return Job(compute, finish)


def _describe(result: Localisation, units: str) -> list[str]:
    verdict = "trusted" if result.trusted else "NOT TRUSTED" if result.localised else "NOT LOCALISED"
    position, rotation = (np.trace(x) ** 0.5 for x in (result.position_covariance, result.rotation_covariance))
    return [
        f"{verdict}, score {result.score:.2f}",
        f"at {', '.join(f'{x:.3f}' for x in result.position)} {units}",
        f"+/- {position:.3f} {units}, {np.degrees(rotation):.1f} degrees",
    ]


def conclude_prediction(
    model: Relocaliser, settings: PredictSettings, rows: Iterable[dict[str, Any]], out: Path
) -> None:
    """`frames.csv` says it all."""
