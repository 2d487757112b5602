import numpy as np
import pytest
import torch

from vision_uq.relocalisation.features.mutual_nearest import MutualNearest
from vision_uq.relocalisation.geometric.cross_validation import GAPS, MOST_TRIALS, planned_trials
from vision_uq.relocalisation.geometric.redundancy import needed_views
from vision_uq.relocalisation.geometric.scene_map import View
from vision_uq.relocalisation.references import ReferenceViews

DEPTH, SPACING = 5.0, 0.1


def needed(places, looks=None, earlier=(), holdout=()):
    """Of views of one wall from these places along it. Those with the same look have the same descriptors."""
    poses = np.tile(np.eye(4), (len(places), 1, 1))
    poses[:, 0, 3] = places
    descriptors = (np.random.default_rng(look).normal(size=(30, 64)) for look in looks or [0] * len(places))
    views = [View(np.full((30, 3), DEPTH), own, np.ones(30)) for own in descriptors]
    masks = (np.isin(np.arange(len(places)), indices) for indices in (earlier, holdout))
    return needed_views(views, poses, *masks, MutualNearest(), SPACING)


@pytest.mark.parametrize("frames", [50, 500])
def test_the_views_kept_follow_the_length_of_the_wall_and_not_the_frames(frames):
    places = np.random.default_rng(0).uniform(0, 4, frames)
    kept = np.sort(places[needed(places)])
    assert np.diff(kept).min() >= SPACING * DEPTH
    assert np.abs(places[:, None] - kept).min(axis=1).max() < SPACING * DEPTH


def test_a_place_that_looks_different_is_kept_again():
    assert needed([0, 0, 0, 0], looks=[0, 0, 1, 1]).tolist() == [True, False, True, False]


def test_earlier_views_stay_and_holdout_views_displace_none():
    assert needed([0, 0, 0], earlier=[1, 2]).tolist() == [False, True, True]
    assert needed([0, 0, 9], holdout=[0, 2]).tolist() == [False, True, True]


def test_views_keep_their_numbers_when_others_are_dropped():
    views = ReferenceViews.of(torch.eye(4).repeat(4, 1, 1), torch.eye(4)).keeping(np.array([False, True, False, True]))
    wanted = torch.eye(4)[3:]
    assert views.most_similar(wanted, 9)[1].tolist() == [[3, 1]]
    assert views.take(np.array([False, True, True, True])).most_similar(wanted)[1].item() == 2
    assert views.joined(views).kept.tolist() == [1, 3, 5, 7]


def test_a_long_capture_has_a_bounded_number_of_trials_at_every_gap():
    frames, gaps = np.array(planned_trials(4 * MOST_TRIALS - 3)).T
    assert (len(frames), np.diff(frames).max()) == (MOST_TRIALS, 4)
    assert np.bincount(gaps).tolist() == [MOST_TRIALS // len(GAPS)] * len(GAPS)
