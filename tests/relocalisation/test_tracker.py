"""The filter, on a model whose results are made up: a true pose with a known error."""

import copy
import json
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import integrate, linalg, stats
from scipy.spatial.transform import Rotation

from tests.data.recording import MOUNT
from vision_uq import ConfigError, Relocaliser, Tracker
from vision_uq.geometry.rigid import moved, offset
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import PoseCalibrationSettings
from vision_uq.relocalisation.tracking.filter import SHARED
from vision_uq.relocalisation.tracking.motion import ornstein_uhlenbeck
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors, PoseEvidence

DEVIATIONS = np.repeat([0.01, 0.005], 3)
ERRORS = torch.from_numpy(np.random.default_rng(0).normal(size=(200, 6)) * DEVIATIONS)
EVIDENCE = PoseEvidence(torch.from_numpy(np.diag(DEVIATIONS**2)).expand(200, 6, 6), torch.zeros(200).double())
CALIBRATION = PoseCalibration.fit(HeldOutErrors(ERRORS, EVIDENCE, 40), PoseCalibrationSettings())


BLANK = np.zeros((4, 4))


class Echo(Relocaliser):
    """A photo is the pose to give, or `BLANK` for a failure."""

    def __init__(self, size=2.0, reason=None, units="metres"):
        self.reason = reason
        self.estimator = SimpleNamespace(scene_size=size)
        scene = SceneFrame.fit(np.eye(4)[None])
        self.description = SimpleNamespace(
            calibration=CALIBRATION, tolerance=(0.25, 5.0), units=units, map_error=None, scene=scene
        )

    def read_photo(self, pose):
        return pose

    def predict_near(self, pose, *_):
        return self.predict(pose)

    def predict(self, pose, *_):
        found = bool(pose.any())
        covariance = np.diag(DEVIATIONS**2) if found else 100 * np.eye(6)
        reason = self.reason if found else "The photo is blank."
        fields = {"score": 0.5, "novelty": np.nan, "samples": 40, "calibration": CALIBRATION, "units": self.units}
        pose = pose if found else np.eye(4)
        return Localisation(pose, covariance, covariance, localised=found, trusted=not reason, reason=reason, **fields)


def walk(count, speed=1.0):
    """Along a curve that winds through all six dimensions, 30 poses a second."""
    angles = np.arange(count)[:, None] / 30 * [0.9, 1.3, 0.5, 0.7, 1.1, 0.6] + np.arange(6)
    return [moved(np.eye(4), x) for x in 0.4 * np.sin(angles) * np.repeat([speed, 1], 3)]


def measured(poses, rng):
    """With errors that neighbours mostly share, and a third of the frames lost."""
    lasting, photos = rng.normal(size=6), []
    for index, pose in enumerate(poses):
        lasting = 0.97 * lasting + (1 - 0.97**2) ** 0.5 * rng.normal(size=6)
        error = (0.8**0.5 * lasting + 0.2**0.5 * rng.normal(size=6)) * DEVIATIONS
        photos.append(moved(pose, error) if index % 30 < 20 else BLANK)
    return photos


def rmse(poses, truth):
    return np.sqrt(np.mean([np.square(offset(a, b)[:3]).sum() for a, b in zip(poses, truth, strict=True)]))


def test_the_motion_model_is_that_of_its_differential_equation():
    drift, speed, memory = np.array([[0, 1], [0, -1 / 0.7]]), 2.0, 0.7
    for seconds in (1e-5, 0.03, 2.0):
        noise = integrate.quad_vec(lambda t: np.outer(x := linalg.expm(drift * t)[:, 1], x), 0, seconds)[0]
        found = ornstein_uhlenbeck(np.array([speed]), np.array([memory]), seconds)
        np.testing.assert_allclose(found[0][0], linalg.expm(drift * seconds), atol=1e-12)
        np.testing.assert_allclose(found[1][0], 2 * speed**2 / memory * noise, rtol=1e-3)


@pytest.mark.parametrize(("speed", "with_odometry", "share"), [(1, True, 0.4), (1, False, 0.7), (30, False, 0.7)])
def test_it_beats_holding_the_last_pose_and_its_ellipsoids_hold(speed, with_odometry, share):
    rng, truth, tracker, states, last = np.random.default_rng(0), walk(240, speed), Tracker(Echo(2 * speed)), [], []
    for index, photo in enumerate(measured(truth, rng)):
        step = moved(np.linalg.inv(truth[index - 1]) @ truth[index], 0.002 * rng.normal(size=6))
        states.append(tracker.update(photo, index / 30, *([step, 0.002**2 * np.eye(6)] if with_odometry else [])))
        last.append(last[-1] if photo is BLANK else photo)
    assert rmse([state.camera_to_world for state in states], truth) < share * rmse(last, truth)
    errors = [offset(pose, state.camera_to_world) for pose, state in zip(truth, states, strict=True)]
    distances = [x @ np.linalg.solve(state.covariance, x) for x, state in zip(errors, states, strict=True)]
    assert np.mean(distances < stats.chi2.ppf(0.9, 6)) > 0.8
    assert np.all(np.diff([state.covariance.trace() for state in states[19:30]]) > 0)
    assert [state.used for state in states[:30]] == [True] * 20 + [False] * 10


def test_a_camera_at_rest_grows_no_surer_than_the_map():
    tracker = Tracker(Echo())
    for _ in range(200):
        state = tracker.update(np.eye(4), None, np.eye(4), np.zeros((6, 6)))
    np.testing.assert_allclose(state.covariance.diagonal(), SHARED * DEVIATIONS**2, rtol=0.01)


def test_one_wild_pose_is_refused_and_a_jump_is_followed():
    tracker, truth, far = Tracker(Echo()), walk(30), np.array([2, 0, 0, 0, 1, 0])
    assert not tracker.update(BLANK).tracking
    photos = [*truth[:10], moved(truth[10], far), *truth[11:20], *(moved(pose, far) for pose in truth[20:])]
    states = [tracker.update(photo) for photo in photos]
    assert [index for index, state in enumerate(states) if not state.used] == [10, 20]
    assert [index for index, state in enumerate(states) if not state.trusted] == [10, 20]
    assert np.abs(offset(states[10].camera_to_world, truth[10])).max() < 0.02
    assert np.abs(offset(states[21].camera_to_world, photos[21])).max() < 0.02


def corridor_and_corner(rate):
    """Ten seconds straight ahead, then a turn at 60 degrees a second."""
    times = np.arange(0, 13, 1 / rate)
    return times, [moved(np.eye(4), [0, 0, 0.3 * t, 0, np.radians(60) * max(0, t - 10), 0]) for t in times]


@pytest.mark.parametrize("rate", [2, 4, 10])
def test_a_corner_after_a_long_corridor_is_followed(rate):
    tracker = Tracker(Echo())
    for time, pose in zip(*corridor_and_corner(rate), strict=True):
        state = tracker.update(pose, time)
        assert (state.used, state.trusted) == (True, True)
        assert np.degrees(np.linalg.norm(offset(state.camera_to_world, pose)[3:])) < 2


def test_a_track_without_photos_loses_its_trust_and_its_radii_grow():
    tracker = Tracker(Echo())
    states = [tracker.update(pose if time < 10 else BLANK, time) for time, pose in zip(*corridor_and_corner(4))]  # noqa: B905
    seen, lost = states[39], states[41]
    assert (seen.trusted, lost.trusted, lost.tracking) == (True, False, True)
    assert lost.probability == lost.probability_within(0.25, 5.0) < 0.9 < seen.probability
    assert lost.reason.startswith("The chance")
    assert lost.rotation_radius(0.9) > 5 > seen.rotation_radius(0.9)


def test_a_doubt_about_the_camera_passes_to_the_track():
    tracker = Tracker(Echo(reason="The photo is sheared."))
    before = tracker.update(None)
    assert (before.trusted, before.probability, before.position_radius(0.9)) == (False, 0, np.inf)
    assert [tracker.update(photo).reason for photo in (np.eye(4), BLANK)] == ["The photo is sheared."] * 2


def test_threads_that_share_a_tracker_leave_the_track_that_one_thread_would():
    shared, alone, pose = Tracker(Echo()), Tracker(Echo()), walk(1)[0]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            states = sorted(pool.map(shared.update, [pose] * 60), key=lambda state: state.time)
    finally:
        sys.setswitchinterval(interval)
    for state in states:
        expected = alone.update(pose)
        assert state.time == expected.time
        np.testing.assert_array_equal(state.covariance, expected.covariance)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_with_the_same_track_and_leaves_the_original_alone(duplicate):
    tracker, (*first, last) = Tracker(Echo()), walk(6)
    for pose in first:
        tracker.update(pose)
    copied, original = (own.update(last) for own in (duplicate(tracker), tracker))
    assert copied.time == original.time == pytest.approx(5 / 30)
    np.testing.assert_array_equal(copied.covariance, original.covariance)


def test_driving_ahead_and_turning_left_is_that_in_ros():
    # The camera looks along the world's y, with z up. It moves a metre ahead, and turns about its own up axis.
    start, step, tracker = np.eye(4), np.eye(4), Tracker(Echo())
    start[:3, :3] = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]).T
    step[:3, :3], step[2, 3] = Rotation.from_euler("y", -90, degrees=True).as_matrix(), 1
    tracker.update(start, 1.0)
    state = tracker.update(None, 2.25, step, np.diag([0, 0, 4.0, 0, 9.0, 0]))
    message = state.to_ros()
    pose, covariance = message["pose"]["pose"], np.reshape(message["pose"]["covariance"], (6, 6))
    assert message["header"] == {"stamp": {"sec": 2, "nanosec": 250_000_000}, "frame_id": "map"}
    assert pose["position"] == pytest.approx({"x": 0, "y": 1, "z": 0})
    assert np.abs(list(pose["orientation"].values())) == pytest.approx([0, 0, 1, 0])  # a yaw of 180 degrees
    np.testing.assert_allclose(covariance.diagonal(), [0, 4, 0, 0, 0, 9], atol=1e-3)
    optical = Rotation.from_quat(list(state.to_ros("optical")["pose"]["pose"]["orientation"].values()))
    np.testing.assert_allclose(optical.apply([[0, 0, 1], [0, 1, 0]]), [[-1, 0, 0], [0, 0, -1]], atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0.5,), "went back"),
        ((np.nan,), "seconds"),
        ((2, 2 * np.eye(4)), "rigid"),
        ((2, np.eye(4), np.eye(3)), "6x6"),
        ((2, None, np.eye(6)), "needs the odometry"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_track_as_it_was(arguments, cause):
    (tracker := Tracker(Echo())).update(np.eye(4), 1)
    with pytest.raises(ConfigError, match=cause):
        tracker.update(np.eye(4), *arguments)
    assert tracker.update(np.eye(4), 1.5).used


def test_a_time_beyond_the_trackers_memory_and_a_mount_that_is_not_rigid_are_refused():
    tracker = Tracker(Echo())
    tracker.update(None, 100.0, np.eye(4))
    for late in (lambda: tracker.update(np.eye(4), 90.0), lambda: tracker.state_at(90.0)):
        with pytest.raises(ConfigError, match="remembers 5 s"):
            late()
    with pytest.raises(ConfigError, match="mount is"):
        Tracker(Echo(), mount=2 * np.eye(4))


@pytest.mark.parametrize("delay", [0.2, -0.05], ids=["late photos", "late odometry"])
def test_the_order_of_arrival_does_not_change_the_track(delay):
    """Odometry comes at 30 Hz, and photos at 10 Hz between its steps, for longer than the tracker remembers."""
    rng, truth = np.random.default_rng(0), walk(190)
    updates = [(0.0, None, np.eye(4))]
    for index in range(1, len(truth)):
        step = moved(np.linalg.inv(truth[index - 1]) @ truth[index], 0.002 * rng.normal(size=6))
        if index % 3 == 0:
            halfway = moved(truth[index - 1], offset(truth[index], truth[index - 1]) / 2)
            updates.append(((index - 0.5) / 30, moved(halfway, DEVIATIONS * rng.normal(size=6)), None))
        updates.append((index / 30, None, step))
    finals = []
    for order in (updates, sorted(updates, key=lambda x: x[0] + delay * (x[1] is not None))):
        tracker = Tracker(Echo())
        finals.append([tracker.update(photo, time, step) for time, photo, step in order][-1])
    assert finals[0].time == finals[1].time == 189 / 30
    np.testing.assert_allclose(finals[1].camera_to_world, finals[0].camera_to_world, atol=1e-9)
    np.testing.assert_allclose(finals[1].covariance, finals[0].covariance, atol=1e-12)
    assert np.abs(offset(finals[1].camera_to_world, truth[-1])).max() < 0.02


def test_a_pose_at_any_time_follows_the_odometry_and_leaves_the_track_alone():
    tracker = Tracker(Echo())
    assert (tracker.state_at(0.0).tracking, tracker.update(None, 0.0).result) == (False, None)
    tracker.update(np.eye(4), 0.0)
    last = tracker.update(None, 1.0, moved(np.eye(4), [0.4, 0, 0, 0, 0, 0]))
    between, ahead = tracker.state_at(0.25), tracker.state_at(1.1)
    np.testing.assert_allclose([between.position[0], ahead.position[0]], [0.1, 0.44], atol=0.005)
    assert between.covariance.trace() < last.covariance.trace() < ahead.covariance.trace()
    np.testing.assert_array_equal(tracker.update(None, 1.0).covariance, last.covariance)


def test_with_a_mount_odometry_and_covariance_are_the_bodys():
    rng, start, step = np.random.default_rng(0), walk(1)[0], moved(np.eye(4), [1, 0.2, 0, 0, 0, 1])
    step_deviations = np.array([0.03, 0.01, 0.002, 0.002, 0.004, 0.05])
    tracker = Tracker(Echo(), mount=MOUNT)
    tracker.update(start @ MOUNT, 0.0)
    state = tracker.update(None, 1.0, step, np.diag(step_deviations**2))
    np.testing.assert_allclose(state.body_to_world, start @ step, atol=1e-12)
    np.testing.assert_allclose(state.camera_to_world, start @ step @ MOUNT, atol=1e-12)
    # One photo's error is its own share and the shared one.
    cameras = [moved(start @ MOUNT, x) for x in rng.normal(size=(4000, 6)) * DEVIATIONS * (0.3 + SHARED) ** 0.5]
    steps = [moved(step, x) for x in rng.normal(size=(4000, 6)) * step_deviations]
    bodies = np.array(cameras) @ np.linalg.inv(MOUNT) @ np.array(steps)
    whitening = np.linalg.inv(np.linalg.cholesky(state.covariance))
    sampled = np.cov([whitening @ offset(body, state.body_to_world) for body in bodies], rowvar=False)
    np.testing.assert_allclose(sampled, np.eye(6), atol=0.08)
    positions = [list(state.to_ros(axes)["pose"]["pose"]["position"].values()) for axes in ("body", "optical")]
    np.testing.assert_allclose(positions, [(start @ step)[:3, 3], (start @ step @ MOUNT)[:3, 3]], atol=1e-12)


def test_a_live_tracker_never_waits_and_fuses_a_photo_at_the_time_it_was_taken():
    may_finish = threading.Event()

    class Slow(Echo):
        def predict(self, pose, *_):
            assert may_finish.wait(60)
            return super().predict(pose)

    tracker, photo, step = Tracker(Slow(), live=True, flow=False), np.eye(4), moved(np.eye(4), [0.1, 0, 0, 0, 0, 0])
    assert not tracker.update(photo, 0.0).tracking
    photo[0, 3] = 9  # a camera's driver fills the same buffer again
    assert not any(tracker.update(photo, index / 10, step).tracking for index in range(1, 6))
    assert not copy.copy(tracker).update(None, 0.5).tracking
    may_finish.set()
    tracker._photos._pending.future.result()
    np.testing.assert_allclose(tracker.update(None, 0.5).position, [0.5, 0, 0], atol=1e-9)


def test_ros_needs_a_time_and_metres_and_may_turn_the_world_upright():
    pose = moved(np.eye(4), [1, 2, 3, 0, 0, 0])
    for untimed in (Echo().predict(pose), Tracker(Echo()).update(pose)):
        with pytest.raises(ConfigError, match="needs the photo's time"):
            untimed.to_ros()
    with pytest.raises(ConfigError, match="ROS needs metres"):
        Tracker(Echo(units="scene units")).update(pose, 1.0).to_ros()
    message = Echo().predict(pose).to_ros(time=1767000000.25, up="-y")
    assert message["header"]["stamp"] == {"sec": 1767000000, "nanosec": 250_000_000}
    assert message["pose"]["pose"]["position"] == pytest.approx({"x": 1, "y": 3, "z": -2})


def test_results_and_states_become_strict_json():
    tracker = Tracker(Echo(), mount=MOUNT)
    states = [tracker.update(photo) for photo in (None, BLANK, MOUNT)]
    guess, failed, found = (json.loads(json.dumps(state.to_dict(), allow_nan=False)) for state in states)
    assert (guess["result"], failed["result"]["localised"], failed["position_radius_90"]) == (None, False, None)
    assert (found["trusted"], found["position_radius_90"]) == (True, states[2].position_radius(0.9))
    np.testing.assert_allclose(
        [found["body_to_world"], found["result"]["camera_to_world"]], [np.eye(4), MOUNT], atol=1e-12
    )


def test_odometry_that_is_stuck_does_not_leave_a_trusted_track_behind_the_photos():
    tracker = Tracker(Echo())
    poses = [moved(np.eye(4), [0.008 * index, 0, 0, 0, 0, 0]) for index in range(40)]
    states = [tracker.update(pose, None, np.eye(4), 1e-8 * np.eye(6)) for pose in poses]
    misses = np.array([np.linalg.norm(state.position - pose[:3, 3]) for state, pose in zip(states, poses, strict=True)])
    assert misses.max() < 0.05
    assert all(miss < state.position_radius(0.9) for miss, state in zip(misses, states, strict=True))
