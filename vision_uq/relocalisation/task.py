"""The relocalisation task; see `Task`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from vision_uq.core.predictor import Provenance
from vision_uq.core.task import Evaluation, Prediction
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.stress import CorruptedFrames
from vision_uq.drawing.overlays import captioned
from vision_uq.relocalisation.building import build_relocaliser
from vision_uq.relocalisation.exporting import RelocaliserStages
from vision_uq.relocalisation.loss import PoseObjective
from vision_uq.relocalisation.metrics import PoseErrors, spearman
from vision_uq.relocalisation.record import PARTS, PoseRecord
from vision_uq.relocalisation.relocaliser import Relocaliser, RelocaliserDescription
from vision_uq.relocalisation.report.sections import extreme_frames_section, relocalisation_sections
from vision_uq.relocalisation.report.stress import pose_stress_section
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import PoseCalibrationSettings, PoseLossSettings
from vision_uq.relocalisation.trajectories import write_hloc, write_tum
from vision_uq.runtime import processes
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.settings import DataSettings, EvalSettings, PredictSettings, TrainSettings

LossSettings = PoseLossSettings
ExportStages = RelocaliserStages


def create(
    settings: TrainSettings, frames: Dataset, preprocessing: Preprocessing, provenance: Provenance
) -> tuple[Relocaliser, PoseObjective]:
    scene, camera = SceneFrame.fit(frames.poses), frames[0].camera
    if settings.augment.turn_degrees and camera is None:
        warn("The camera's intrinsics are unknown, so augment.turn_degrees has no effect. Give them as data.camera.")
    description = RelocaliserDescription(settings.model, preprocessing, provenance, scene, frames.units, camera)
    return build_relocaliser(description, settings.model.pretrained), PoseObjective(settings.loss, scene)


def finish(model: Relocaliser, settings: TrainSettings, frames: Dataset, held_out: Dataset | None) -> None:
    model.to(model.device, precision=settings.train.precision).remember(frames)
    model.to(model.device)
    if held_out:
        model.calibrate(held_out, settings.calibration)


def recalibrate(model: Relocaliser, frames: Dataset, samples: int) -> None:
    previous = model.description.calibration
    model.calibrate(frames, PoseCalibrationSettings(samples, by_novelty=bool(previous and previous.novelty)))


def suit(model: Relocaliser, data: Dataset) -> Dataset:
    """Data of the same scene shares training poses with the model or, if it has none, lies near them."""
    training, radius = data.split("train"), model.description.scene.radius
    distances = model.references.distance_to_nearest(torch.from_numpy((training or data).poses[:, :3, 3]))
    if distances.quantile(0.25) > (1e-4 if training else 1) * radius:
        warn(
            f"{data.root} seems to be another scene than the model's ({model.description.trained_on.root}), or another "
            "walk through it. The figures hold only if both are in one world frame."
        )
    return data


def evaluate(model: Relocaliser, frames: Dataset, settings: EvalSettings, out: Path) -> Evaluation:
    stress = CorruptedFrames(frames, settings)
    comparisons = [
        model.compare(sample.image, settings.samples, settings.seed, sample.camera)
        for sample in read_ahead(frames[processes.share()], "Evaluating")
    ]
    comparisons = processes.reassemble(comparisons)
    runs = np.array([frame.run for frame in frames.frames])
    record = PoseRecord([comparison.sampled for comparison in comparisons], frames.poses, runs, model.units)

    def figures_of(poses: Any, localised: np.ndarray | bool = True) -> dict[str, float]:
        return PoseErrors.between(np.array(poses), record.truth, localised).figures(model.units)

    metrics = {
        **record.figures(),
        "single_pass": figures_of(
            [comparison.single_pass for comparison in comparisons],
            np.array([comparison.single_pass_localised for comparison in comparisons]),
        ),
        "baselines": {
            "nearest_image": figures_of([comparison.nearest_image for comparison in comparisons]),
            "mean_pose": figures_of(model.description.scene.origin),
        },
    }
    distances = model.references.distance_to_nearest(torch.from_numpy(record.truth[:, :3, 3])).numpy()
    sections = relocalisation_sections(record, metrics, model.references.poses.numpy(), distances)
    sections.append(extreme_frames_section(record, frames))
    if settings.stress.kinds:
        metrics["stress"] = _stress(model, stress, record.take(stress.rows), settings)
        sections.append(pose_stress_section(metrics["stress"], model.units))
    if processes.is_first():
        _write_trajectories(frames, record, out)
    return Evaluation(metrics, _rows(frames, record, distances), sections)


def predictor(model: Relocaliser, settings: PredictSettings) -> Callable[[np.ndarray], Prediction]:
    if settings.tiled:
        raise ConfigError("tiled is for segmentation models only.")
    camera = DataSettings(camera=settings.camera).parsed_camera()

    def predict(photo: np.ndarray) -> Prediction:
        result = model.predict(photo, settings.samples, settings.seed, camera)
        pose = [*result.position.tolist(), *Rotation.from_matrix(result.camera_to_world[:3, :3]).as_quat().tolist()]
        row = {
            **dict(zip(("x", "y", "z", "qx", "qy", "qz", "qw"), pose, strict=True)),
            **{field: getattr(result, field) for field in ("score", "localised", "trusted", "novelty")},
            **{f"covariance_{i}{j}": float(result.covariance[i, j]) for i, j in np.ndindex(6, 6)},
        }
        raw = {
            name: getattr(result, name) for name in ("camera_to_world", "covariance", "raw_covariance") if settings.raw
        }
        return Prediction(row, captioned(photo, _describe(result, model.units)) if settings.overlays else None, raw=raw)

    return predict


def _describe(result: Localisation, units: str) -> list[str]:
    verdict = "trusted" if result.trusted else "NOT TRUSTED" if result.localised else "NOT LOCALISED"
    position, rotation = (np.trace(x) ** 0.5 for x in (result.position_covariance, result.rotation_covariance))
    return [
        f"{verdict}, score {result.score:.2f}",
        f"at {', '.join(f'{x:.3f}' for x in result.position)} {units}",
        f"+/- {position:.3f} {units}, {np.degrees(rotation):.1f} degrees",
    ]


def _stress(model: Relocaliser, frames: CorruptedFrames, clean: PoseRecord, settings: EvalSettings) -> dict[str, Any]:
    """By kind: figures at each amount, and Spearman over clean and spoilt frames together, weighing both alike."""

    def record(kind: str, amount: float) -> PoseRecord:
        results = [
            model.predict(x.image, settings.samples, settings.seed, x.camera) for x in frames.under(kind, amount)
        ]
        return PoseRecord(processes.reassemble(results), clean.truth, clean.runs, clean.units)

    figures = {}
    for kind, amounts in frames.amounts.items():
        spoilt = {amount: record(kind, amount) for amount in amounts}
        pooled = [*[clean] * len(spoilt), *spoilt.values()]
        figures[kind] = {
            "levels": [_level(amount, record) for amount, record in {0.0: clean, **spoilt}.items()],
            **{
                f"spearman_{part}": spearman(
                    np.concatenate([record.trace(part) for record in pooled]),
                    np.concatenate([record.error(part) for record in pooled]),
                )
                for part in PARTS
            },
        }
    return figures


def _level(amount: float, record: PoseRecord) -> dict[str, float]:
    """Errors and standard deviations are medians, in the model's units and in degrees."""
    return {
        "amount": amount,
        "frames": len(record.results),
        **{field: float(record.column(field).mean()) for field in ("localised", "trusted")},
        **{f"{part}_error": float(np.median(record.error(part))) for part in PARTS},
        **{f"{part}_std": float(np.median(np.sqrt(record.trace(part)))) for part in PARTS},
    }


def _write_trajectories(frames: Dataset, record: PoseRecord, out: Path) -> None:
    """Neither format can mark a failure, so failed frames are left out. A frame's timestamp is its row in the CSV."""
    found = np.flatnonzero(record.column("localised"))
    poses = record.column("camera_to_world")[found]
    write_tum(out / "trajectory_tum.txt", found, poses)
    write_tum(out / "truth_tum.txt", np.arange(len(frames)), record.truth)
    names = [Path(os.path.relpath(frames.frames[index].image_path, frames.root)).as_posix() for index in found]
    write_hloc(out / "poses_hloc.txt", names, poses)


def _rows(frames: Dataset, record: PoseRecord, distances: np.ndarray) -> list[dict[str, Any]]:
    quaternions = Rotation.from_matrix(record.column("camera_to_world")[:, :3, :3]).as_quat()
    columns = {
        "name": np.array([frame.name for frame in frames.frames]),
        "run": record.runs,
        **dict(zip("xyz", record.column("position").T, strict=True)),
        **dict(zip(("qx", "qy", "qz", "qw"), quaternions.T, strict=True)),
        **{field: record.column(field) for field in ("score", "localised", "trusted", "novelty")},
        "distance_to_training": distances,
    }
    for part, unit in zip(PARTS, ("", "_deg"), strict=True):
        columns[f"{part}_error{unit}"] = record.error(part)
        columns[f"{part}_std{unit}"] = np.sqrt(record.trace(part))
        columns[f"{part}_radius_90{unit}"] = record.radii(part, 0.9)
    return [{name: values[index].item() for name, values in columns.items()} for index in range(len(frames))]
