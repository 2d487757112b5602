"""The sections of a relocalisation report."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from vision_uq.data.dataset import Dataset
from vision_uq.relocalisation.evaluation import plots
from vision_uq.relocalisation.evaluation.metrics import LEAST_RUNS
from vision_uq.relocalisation.evaluation.record import PARTS, PoseRecord
from vision_uq.relocalisation.evaluation.trajectory import trajectory_plot
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.uncertainty.trust import UNSURE
from vision_uq.report.comparison import Runs, figure_table, with_single_passes
from vision_uq.report.page import Picture, Section, Table

FRAMES_SHOWN = 4
_ACCURACY = {
    "median_position_m": "median position error (m)",
    "median_position_scene_units": "median position error (scene units)",
    "median_rotation_deg": "median rotation error (degrees)",
    "within_5cm_5deg": "share within 5 cm and 5 degrees",
}
_BASELINES = {"nearest_image": "nearest training image", "mean_pose": "mean pose"}
_UNCERTAINTY = {
    "spearman_{}": "Spearman, covariance trace against error",
    "spearman_{}_localised": "the same, localised frames only",
    "spearman_{}_raw": "the same, from the uncalibrated samples alone",
    "pearson_{}": "Pearson, localised frames only",
    "coverage_90_{}": "share inside the 90% radius",
    "coverage_90_{}_localised": "the same, of the localised frames",
}
_TRUST = {
    "good_trusted": "share of the good poses that are trusted",
    "bad_trusted": "share of the bad poses that are let through",
    "trusted_bad": "share of the trusted poses that are bad",
    "mahalanobis_trusted": "mean squared Mahalanobis error of the trusted poses (6 is ideal)",
}


def relocalisation_sections(
    record: PoseRecord, metrics: Mapping[str, Any], model: Relocaliser, distances: np.ndarray
) -> list[Section]:
    baselines = {_BASELINES[key]: figures for key, figures in metrics["baselines"].items()}
    columns = {"sampled": metrics, "single pass": metrics["single_pass"], **baselines}
    accuracy = [[label, *(x[key] for x in columns.values())] for key, label in _ACCURACY.items() if key in metrics]
    uncertainty = [
        [label, *(metrics.get(key.format(part) + end, math.nan) for part in PARTS for end in ("", "_interval"))]
        for key, label in _UNCERTAINTY.items()
    ]
    return [
        Section(
            "Accuracy",
            f"{metrics['localised']:.1%} of the frames were localised and {metrics['trusted']:.1%} trusted. A frame "
            "that was not localised counts as a failure in every figure. The single pass has dropout off.",
            [Table(["", *columns], accuracy)],
        ),
        Section(
            "Does the uncertainty follow the error?",
            f"Intervals are 95%, from resampling the {runs} runs of frames."
            if (runs := len(set(record.runs))) >= LEAST_RUNS
            else f"The frames form {runs} run(s), and an interval needs {LEAST_RUNS}.",
            [Table(["", "position", "interval", "rotation", "interval"], uncertainty)],
            [
                plots.uncertainty_against_error(record),
                plots.error_against_share_kept(record),
                plots.promised_against_observed(record),
                *([plots.uncertainty_against_distance(record, distances)] if model.estimator.references else []),
            ],
        ),
        _trust_section(record, metrics),
        Section("Trajectory", pictures=[trajectory_plot(record, model)]),
    ]


def _trust_section(record: PoseRecord, metrics: Mapping[str, Any]) -> Section:
    length, degrees = record.tolerance
    text = f"A pose is good if it is within {length:g} {record.units} and {degrees:g} degrees, and otherwise bad."
    reasons = Counter(result.reason for result in record.results if result.reason)
    unsure = sum(reasons.pop(reason) for reason in list(reasons) if reason.startswith(UNSURE))
    rows = [*reasons.items(), *([("The chance of being good is too low.", unsure)] if unsure else [])]
    tables = [Table(["", ""], [[label, metrics[key]] for key, label in _TRUST.items()])]
    return Section(
        "Can a trusted pose be acted on?",
        text,
        [*tables, *([Table(["why frames are not trusted", "frames"], rows)] if rows else [])],
        [plots.reliability(record)] if record.results[0].calibration else [],
    )


def comparison_sections(runs: Runs) -> list[Section]:
    labels = {key.format(part): f"{part}: {label}" for part in PARTS for key, label in _UNCERTAINTY.items()}
    shares = {"localised": "share localised", "trusted": "share trusted"}
    return [
        Section("Accuracy", "A single pass has dropout off.", [figure_table(with_single_passes(runs), _ACCURACY)]),
        Section("Does the uncertainty follow the error?", tables=[figure_table(runs, shares | _TRUST | labels)]),
    ]


def extreme_frames_section(record: PoseRecord, frames: Dataset) -> Section:
    order = np.lexsort((record.trace("position"), record.column("score"))).tolist()
    pictures = []
    for kind, chosen in (("Most", order[:FRAMES_SHOWN]), ("Least", order[::-1][:FRAMES_SHOWN])):
        for index in chosen:
            sample = frames[index]
            result = record.results[index]
            position, rotation = (record.error(part)[index] for part in PARTS)
            outcome = f"off by {position:.3f} {record.units} and {rotation:.1f}°" if result.localised else "failed"
            caption = f"{kind} certain: {sample.name}, score {result.score:.2f}, {outcome}"
            pictures.append(Picture.of_photo(sample.image, caption, small=True))
    return Section("The most and least certain frames", pictures=pictures)
