"""A relocaliser on frames with known poses."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from vision_uq.core.correlation import spearman
from vision_uq.core.pipeline import run
from vision_uq.data.dataset import Dataset
from vision_uq.data.stress import CorruptedFrames
from vision_uq.geometry.poses import mean_pose
from vision_uq.relocalisation.evaluation.baselines import baselines_job
from vision_uq.relocalisation.evaluation.metrics import PoseErrors
from vision_uq.relocalisation.evaluation.record import PARTS, PoseRecord
from vision_uq.relocalisation.evaluation.sections import extreme_frames_section, relocalisation_sections
from vision_uq.relocalisation.evaluation.stress import pose_stress_section
from vision_uq.relocalisation.inference import localisation_job
from vision_uq.relocalisation.io.prediction import RESULT_COLUMNS, TRUST_COLUMNS
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.trajectories import hloc_names, write_hloc, write_tum
from vision_uq.relocalisation.uncertainty.trust import default_tolerance
from vision_uq.runtime import processes
from vision_uq.runtime.background import read_ahead
from vision_uq.settings.commands import EvalSettings
from vision_uq.task import Evaluation


def evaluate(model: Relocaliser, frames: Dataset, settings: EvalSettings, out: Path) -> Evaluation:
    stress = CorruptedFrames(frames, settings)
    job = baselines_job(model, settings.samples, settings.seed)
    own = read_ahead(frames[processes.share()], "Evaluating")
    comparisons = processes.reassemble(list(run(job, own, model.device, settings.batch_size)))
    runs = np.array([frame.run for frame in frames.frames])
    scene_size = model.estimator.scene_size or SceneFrame.fit(frames.poses).radius
    tolerance = model.tolerance or default_tolerance(scene_size, model.units)
    record = PoseRecord([comparison.sampled for comparison in comparisons], frames.poses, runs, model.units, tolerance)

    def figures_of(poses: Any, localised: np.ndarray | bool = True) -> dict[str, float]:
        return PoseErrors.between(np.array(poses), record.truth, localised).figures(model.units)

    metrics: dict[str, Any] = {
        "samples": record.results[0].samples,
        **record.figures(),
        "single_pass": figures_of(
            [comparison.single_pass for comparison in comparisons],
            np.array([comparison.single_pass_localised for comparison in comparisons]),
        ),
        "baselines": {},
    }
    distances = np.full(len(frames), np.nan)
    if references := model.estimator.references:
        metrics["baselines"] = {
            "nearest_image": figures_of([comparison.nearest_image for comparison in comparisons]),
            "mean_pose": figures_of(mean_pose(references.poses).numpy()),
        }
        distances = references.distance_to_nearest(torch.from_numpy(record.truth[:, :3, 3])).numpy()
    sections = relocalisation_sections(record, metrics, model, distances)
    sections.append(extreme_frames_section(record, frames))
    if settings.stress.kinds:
        metrics["stress"] = _stress(model, stress, record.take(stress.rows), settings)
        sections.append(pose_stress_section(metrics["stress"], model.units))
    if processes.is_first():
        _write_trajectories(frames, record, out)
    return Evaluation(metrics, _rows(frames, record, distances), sections)


def _stress(model: Relocaliser, frames: CorruptedFrames, clean: PoseRecord, settings: EvalSettings) -> dict[str, Any]:
    """By kind: figures at each amount, and Spearman over clean and corrupted frames together, weighing both alike."""

    def record(kind: str, amount: float) -> PoseRecord:
        job = localisation_job(model, settings.samples, settings.seed)
        results = list(run(job, frames.under(kind, amount), model.device, settings.batch_size))
        return PoseRecord(processes.reassemble(results), clean.truth, clean.runs, clean.units)

    figures = {}
    for kind, amounts in frames.amounts.items():
        corrupted = {amount: record(kind, amount) for amount in amounts}
        pooled = [*[clean] * len(corrupted), *corrupted.values()]
        figures[kind] = {
            "levels": [_level(amount, record) for amount, record in {0.0: clean, **corrupted}.items()],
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
    write_hloc(out / "poses_hloc.txt", np.array(hloc_names(frames))[found].tolist(), poses)


def _rows(frames: Dataset, record: PoseRecord, distances: np.ndarray) -> list[dict[str, Any]]:
    quaternions = Rotation.from_matrix(record.column("camera_to_world")[:, :3, :3]).as_quat()
    columns = {
        "name": np.array([frame.name for frame in frames.frames]),
        "run": record.runs,
        **dict(zip("xyz", record.column("position").T, strict=True)),
        **dict(zip(("qx", "qy", "qz", "qw"), quaternions.T, strict=True)),
        **{field: record.column(field) for field in RESULT_COLUMNS},
        "distance_to_training": distances,
    }
    for part, unit in zip(PARTS, ("", "_deg"), strict=True):
        columns[f"{part}_error{unit}"] = record.error(part)
        columns[f"{part}_std{unit}"] = np.sqrt(record.trace(part))
        columns[f"{part}_radius_90{unit}"] = record.radii(part, 0.9)
    columns |= {field: record.column(field) for field in TRUST_COLUMNS}
    return [dict(zip(columns, row, strict=True)) for row in zip(*(x.tolist() for x in columns.values()), strict=True)]
