"""Tracking by optical flow between keyframes, on a rendered drive."""

import copy
from dataclasses import replace

import cv2
import numpy as np
import pytest

import vision_uq
from tests.relocalisation.tiny_map import CAMERA
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.geometry.rigid import moved, offset
from vision_uq.relocalisation.tracking.flow_fit import fit_pose
from vision_uq.relocalisation.tracking.photo_stream import UNEXPLAINED

TOLERANCE = (0.25, 5.0)


@pytest.fixture(scope="module")
def model(facade_file):
    model = vision_uq.load(facade_file, "cpu")
    model.tolerance = TOLERANCE
    return model


@pytest.fixture(scope="module")
def following(model, drive):
    """A tracker that has had the first three photos."""
    tracker = vision_uq.Tracker(model, samples=10)
    assert [tracker.update(photo).keyframe for photo in drive[1][:3]] == [True, False, False]
    return tracker


def miss(state, pose):
    return np.linalg.norm(state.position - pose[:3, 3])


def warped(photo, matrix):
    """About the middle of the picture."""
    centre = np.array([CAMERA.cx, CAMERA.cy])
    return cv2.warpAffine(photo, np.c_[matrix, centre - matrix @ centre], photo.shape[1::-1], flags=cv2.INTER_CUBIC)


def test_the_fit_finds_the_pose_among_outliers_and_its_covariance_is_that_of_many_fits():
    rng, pose = np.random.default_rng(0), moved(np.eye(4), [5e6, 2, 3, 0.3, -0.5, 1])
    in_camera = rng.uniform([-1, -1, 2], [1, 1, 5], (100, 3))
    points, errors = in_camera @ pose[:3, :3].T + pose[:3, 3], []
    for _ in range(200):
        rays = in_camera[:, :2] / in_camera[:, 2:] + rng.normal(size=(100, 2)) * 0.2 / 200
        rays[:10] += 0.05
        fit = fit_pose(points, rays, 200, moved(pose, np.full(6, 0.01)), pose[:3, 3])
        errors.append(np.linalg.solve(np.linalg.cholesky(fit.covariance), offset(fit.pose, pose)))
    assert fit.agrees.tolist() == [False] * 10 + [True] * 90
    assert 0.3 < np.square(errors).mean() < 1


def test_flow_gives_the_poses_between_keyframes_the_same_every_time(model, drive):
    runs = [[*map(vision_uq.Tracker(model, samples=10).update, drive[1])] for _ in range(2)]
    states = runs[0]
    assert [state.to_dict() for state in states] == [state.to_dict() for state in runs[1]]
    assert [state.keyframe for state in states] == [True] + [False] * 11
    assert all(state.trusted and state.used for state in states)
    assert max(miss(state, pose) for state, pose in zip(states, drive[0], strict=True)) < 0.05
    variances = [state.result.position_covariance.trace() for state in states]
    assert variances[0] < variances[4] < variances[8] < variances[11]
    assert states[5].result.draw_matches().shape == states[0].result.draw_matches().shape


def test_a_keyframe_is_due_when_the_covariance_has_grown_or_after_a_second(model, drive):
    def keyframes(tolerance, rate, **options):
        own = copy.copy(model)
        own.tolerance = tolerance
        tracker = vision_uq.Tracker(own, samples=10, **options)
        return [tracker.update(photo, index / rate).keyframe for index, photo in enumerate(drive[1][::5])]

    assert keyframes((9.0, 90.0), rate=2) == [True, False, True]
    assert not keyframes((9.0, 90.0), rate=1.01)[1]
    assert keyframes((0.01, 90.0), rate=1.01)[1]
    assert keyframes((9.0, 90.0), rate=30, flow=False) == [True] * 3


def test_a_blank_frame_is_not_followed_and_the_points_are_found_again_after_it(following, drive):
    tracker = copy.copy(following)
    blank, after = tracker.update(np.zeros_like(drive[1][3])), tracker.update(drive[1][4] // 2)
    assert (blank.used, blank.result.reason) == (False, "The photo is blank.")
    assert (after.used, after.keyframe) == (True, False)
    assert miss(after, drive[0][4]) < 0.05


def test_a_cut_is_not_trusted_until_two_photos_agree_on_it(following):
    tracker, elsewhere = copy.copy(following), camera_pose(5.5, -0.3, 45)
    photo = Renderer(build_street()).render(CAMERA, elsewhere).image
    first, second, third = (tracker.update(photo) for _ in range(3))
    assert [(x.keyframe, x.trusted) for x in (first, second, third)] == [(True, False), (True, True), (False, True)]
    assert miss(third, elsewhere) < 0.1


def test_a_thing_that_slides_across_the_whole_view_does_not_take_the_track_along(following, drive):
    tracker, (poses, photos) = copy.copy(following), drive
    thing = cv2.resize(np.random.default_rng(0).integers(256, size=(32, 128, 3), dtype=np.uint8), (768, 192))
    for edge in range(32, 400, 32):
        photo = photos[2].copy()
        photo[:, :edge] = thing[:, -edge:][:, :256]
        state = tracker.update(photo)
        assert not state.trusted or miss(state, poses[2]) < 0.1
    assert not state.used


@pytest.mark.parametrize(
    "change", [[[1.03, 0], [0, 1.03]], [[1, 0.05], [0, 1]], [[1.03, 0], [0, 1]]], ids=["zoom", "shear", "squeeze"]
)
def test_a_change_of_lens_is_not_taken_for_a_move(following, drive, change):
    tracker = copy.copy(following)
    for _ in range(2):
        state = tracker.update(warped(drive[1][2], np.array(change)))
        assert not state.trusted or miss(state, drive[0][2]) < 0.1


def test_a_picture_that_slides_widens_the_keyframes_that_take_it_for_a_turn(model, drive):
    photo = drive[1][2]
    tracker = vision_uq.Tracker(model, samples=10)
    before = tracker.update(photo, 0.0)
    slid = cv2.warpAffine(photo, np.array([[1.0, 0, 12], [0, 1, 0]]), photo.shape[1::-1])
    tracker.model = copy.copy(model)
    turned = before.camera_to_world @ moved(np.eye(4), [0, 0, 0, 0, -12 / CAMERA.fx, 0])
    tracker.model.predict_near = lambda *_: replace(before.result, camera_to_world=turned)
    after = tracker.update(slid, 1.0)
    assert after.keyframe
    assert before.rotation_radius(0.9) < np.degrees(12 / CAMERA.fx) < after.rotation_radius(0.9)


def test_a_good_keyframe_is_taken_up_again_after_a_poor_one(model, drive):
    tracker = vision_uq.Tracker(model, samples=10)
    good = tracker.update(drive[1][0]).result
    half_hidden = drive[1][0].copy()
    half_hidden[:, :180] = 0
    tracker.model = copy.copy(model)
    tracker.model.predict_near = lambda *_: replace(good, covariance=100 * good.covariance)
    hidden, after = tracker.update(half_hidden), tracker.update(drive[1][1])
    assert (hidden.keyframe, hidden.used, after.keyframe) == (True, True, False)
    assert after.result.covariance.trace() < 5 * good.covariance.trace()


def test_a_live_tracker_catches_up_with_the_frames_that_it_missed_and_doubts_a_cut_at_once(model, drive):
    tracker = vision_uq.Tracker(model, samples=10, live=True)
    states = []
    for index, photo in enumerate(drive[1]):
        if index == 6 and (pending := tracker._photos._pending):
            pending.future.result()
        states.append(tracker.update(photo))
    assert not states[0].tracking
    assert all(state.trusted and not state.keyframe for state in states[6:])
    assert miss(states[-1], drive[0][-1]) < 0.05
    after_a_cut = tracker.update(drive[1][0][::-1])
    assert (after_a_cut.trusted, after_a_cut.reason) == (False, UNEXPLAINED)
