import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from vision_uq.data.street.scene import camera_pose
from vision_uq.geometry.ground import ground_plane
from vision_uq.relocalisation.evaluation.metrics import PoseErrors, interval_over_runs
from vision_uq.relocalisation.evaluation.record import PoseRecord
from vision_uq.relocalisation.evaluation.trajectory import covariance_ellipse
from vision_uq.relocalisation.evaluation.verdict import verdict
from vision_uq.relocalisation.results import Localisation


def record_of(count, failures=0):
    rng = np.random.default_rng(0)
    spread = rng.uniform(0.005, 0.06, count)
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, 3] = rng.normal(size=(count, 3)) * spread[:, None]
    turns = Rotation.from_rotvec(rng.normal(size=(count, 3)) * spread[:, None])
    poses[:, :3, :3] = turns.as_matrix()
    spread[:failures] = 100
    results = [
        Localisation(pose, np.eye(6) * s**2, np.eye(6) * s**2, 0.5, index >= failures, True, 0.0, 40, None)
        for index, (pose, s) in enumerate(zip(poses, spread, strict=True))
    ]
    record = PoseRecord(results, np.tile(np.eye(4), (count, 1, 1)), np.arange(count) // 10, "metres")
    return record, spread**2, np.linalg.norm(poses[:, :3, 3], axis=1), np.degrees(turns.magnitude())


def test_figures_agree_with_scipy():
    record, variance, distance, angle = record_of(40)
    expected = {
        "median_position_m": np.median(distance),
        "median_rotation_deg": np.median(angle),
        "within_5cm_5deg": np.mean((distance <= 0.05) & (angle <= 5)),
        "spearman_position": stats.spearmanr(variance, distance).statistic,
        "spearman_rotation": stats.spearmanr(variance, angle).statistic,
        "pearson_position": stats.pearsonr(variance, distance).statistic,
    }
    figures = record.figures()
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


def test_a_failure_counts_against_every_figure_however_lucky_its_guess():
    record, variance, distance, _ = record_of(20, failures=4)
    figures, counted = record.figures(), np.r_[[1e9] * 4, distance[4:]]
    assert (figures["localised"], figures["median_position_m"]) == pytest.approx((0.8, np.median(counted)))
    assert figures["spearman_position"] == pytest.approx(stats.spearmanr(variance, counted).statistic)
    assert figures["spearman_position_localised"] == pytest.approx(
        stats.spearmanr(variance[4:], distance[4:]).statistic
    )


def test_an_unscaled_scene_has_no_metre_figures():
    figures = PoseErrors(np.array([2.0]), np.array([1.0])).figures("scene units")
    assert np.isnan([figures["median_position_m"], figures["within_5cm_5deg"]]).all()
    assert figures["median_position_scene_units"] == 2


def test_intervals_resample_runs_not_frames():
    values = np.random.default_rng(0).normal(size=30)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    found = interval_over_runs(np.mean, np.repeat(np.arange(30), 50), np.repeat(values, 50))
    assert found == pytest.approx(list(expected), abs=0.05)
    assert np.isnan(interval_over_runs(np.mean, np.zeros(30), values)).all()


def test_the_map_is_seen_from_above_however_the_world_is_turned():
    world = np.eye(4)
    world[:3, :3] = Rotation.from_rotvec([0.4, 2.0, -0.7]).as_matrix()
    plane = ground_plane(world @ np.array([camera_pose(x, 0.1 * x, 25 * x, pitch=30) for x in range(8)]))
    assert np.cross(*plane) @ world[:3, 2] > 0.999


def test_an_ellipse_holds_its_share():
    covariance = np.array([[4.0, -1.5], [-1.5, 1.0]])
    points = np.random.default_rng(0).multivariate_normal([1, 2], covariance, 20_000)
    assert covariance_ellipse(np.array([1, 2]), covariance, 0.9).contains_points(points).mean() == pytest.approx(
        0.9, abs=0.01
    )


@pytest.mark.parametrize(("covered", "grade"), [(0, "bad"), (4 / 11, "bad"), (8 / 11, "neutral"), (1, "neutral")])
def test_a_few_frames_can_break_a_promise_but_not_confirm_it(covered, grade):
    errors = {"median_position_m": 0.03, "median_rotation_deg": 0.3}
    metrics = errors | {"frames": 11, "samples": 1, "localised": 1.0, "baselines": {}, "single_pass": errors}
    metrics |= {"tolerance": [0.25, 5], "trusted": 1.0, "trusted_bad": 0.0}
    for part in ("position", "rotation"):
        metrics |= {f"coverage_90_{part}_localised": covered, f"spearman_{part}": 0.5}
    assert verdict(metrics).grade == grade
