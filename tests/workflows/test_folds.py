"""Cross-validation: which frames each head sees, and who scores the holdout frames."""

import numpy as np
import pytest
import torch

import vision_uq
from tests.conftest import QUICK
from vision_uq.core.predictor import model_to_score
from vision_uq.data.holdout import deal_folds
from vision_uq.training.loop import _frames_of_members
from vision_uq.training.views import FoldSchedule


@pytest.mark.parametrize("frames", [2, 7, 30, 750])
def test_no_head_is_shown_its_own_fold(frames):
    folds = deal_folds(np.arange(frames), 5, 0.12, 30)
    heads = folds.max() + 1
    assert set(folds) == set(range(min(5, heads)))
    schedule = FoldSchedule(lambda frame, _: frame, _frames_of_members(folds, heads + 1), 3, frames, seed=0)
    shown = np.array([schedule[index] for index in range(len(schedule))]).reshape(frames, heads + 1, 3)
    assert set(shown[:, 0].flat) == set(range(frames))
    for fold in range(heads):
        assert set(shown[:, 1 + fold].flat) == set(np.flatnonzero(folds != fold))


def test_the_holdout_frames_are_scored_by_the_head_that_never_saw_them(street, tmp_path, recwarn):
    overrides = ["data.folds=2", "train.steps=4", *QUICK]
    model = vision_uq.load(vision_uq.train("street_pose", street / "relocalisation", tmp_path, overrides), "cpu")
    frames = vision_uq.open_dataset(street / "relocalisation").split("train")
    trained_on = model.description.trained_on
    holdout = frames.with_frames(x for x in frames.frames if x.name in trained_on.manifest.names("holdout"))
    fold_model = model_to_score(model, holdout)
    assert model_to_score(model, frames) is model
    assert len(model.estimator.references) == len(frames) == len(fold_model.estimator.references) + len(holdout)
    assert not torch.equal(*(next(x.network.members[0].voter.parameters()) for x in (model, fold_model)))

    metrics = vision_uq.evaluate(model, tmp_path / "holdout", overrides=["split=holdout", "samples=40"])
    errors = [np.linalg.norm(fold_model.predict(x.image).position - x.camera_to_world[:3, 3]) for x in holdout]
    assert metrics["median_position_m"] == pytest.approx(np.median(errors), rel=1e-4)
    assert not [x for x in recwarn if "knows" in str(x.message)]
