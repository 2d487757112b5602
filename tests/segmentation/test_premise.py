"""Promises away from the calibration frames, for a network that calls whatever is bright a spot."""

import copy
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torch import nn

import vision_uq
from vision_uq.core.predictor import as_dataset
from vision_uq.data.preprocessing import as_batch
from vision_uq.segmentation.calibration.looks import LookRange, looks_of
from vision_uq.segmentation.calibration.premise import Difficulty, Measures, Premise
from vision_uq.segmentation.calibration.spoiling import CORRUPTIONS, spoilt_copy
from vision_uq.segmentation.settings import SegmentationCalibrationSettings

CLASSES, SIZE = ("background", "spot"), (48, 64)


def network():
    """Its first layer gives the grey level and some colours, and its last thresholds the grey level."""
    colours, classify = nn.Conv2d(3, 7, 1), nn.Conv2d(7, 2, 1)
    weights = torch.cat([torch.full((1, 3), 1 / 3), 4 * torch.eye(3) - 4 / 3, 2 * torch.eye(3)])
    colours.weight.data, colours.bias.data = weights[..., None, None], torch.tensor([-0.5, 0, 0, 0, -1, -1, -1])
    nn.init.zeros_(classify.weight)
    nn.init.zeros_(classify.bias)
    classify.weight.data[1, 0] = 25
    return nn.Sequential(colours, classify)


def frame(rng, contrast=1.0):
    """A bright disc on a mottled ground, which covers most of the photo."""
    centre = rng.uniform(14, 34, 2)
    mask = np.hypot(*(np.indices(SIZE) - centre[:, None, None])) < rng.uniform(7, 13)
    mottle = cv2.GaussianBlur(rng.normal(0, 110, SIZE), (0, 0), 1.5)
    grey = 128 + contrast * (80 * mask - 40) + mottle
    return np.dstack([grey] * 3).clip(0, 255).astype(np.uint8), mask.astype(np.uint8)


def frames(count, seed, contrast=1.0):
    rng = np.random.default_rng(seed)
    return [frame(rng, contrast) for _ in range(count)]


def wrapped():
    return vision_uq.wrap_segmenter(network(), CLASSES, mean=(0, 0, 0), std=(1, 1, 1))


def tinted(photo):
    return (photo * [1.0, 0.2, 0.1]).astype(np.uint8)


@pytest.fixture(scope="module")
def model():
    model = wrapped()
    model.calibrate(frames(40, seed=0))
    return model


def held(model, pairs):
    """The mean share of the spots' pixels that the default sets hold."""
    return np.mean([model.predict(photo, 1).prediction_set(0.9)[1][mask == 1].mean() for photo, mask in pairs])


def promises_nothing(result):
    pixels = result.labels.size
    return (
        not result.within_calibration
        and result.prediction_set(0.9).all()
        and result.recall_mask("spot").all()
        and result.abstain(0.3).all()
        and result.area_interval("spot") == (0, pixels)
        and result.expected_quality == result.expected_dice.max() == 0
    )


def test_photos_like_the_calibration_frames_are_within_it_and_their_small_class_is_covered(model):
    new = frames(30, seed=1)
    results = model.predict([photo for photo, _ in new], 1)
    assert all(result.within_calibration for result in results)
    assert held(model, new) > 0.9
    assert np.mean([result.prediction_set(0.9).sum(axis=0).mean() for result in results]) < 1.2


def test_a_harder_photo_gets_wider_promises_which_hold(model):
    faint = frames(20, seed=2, contrast=0.6)
    results = model.predict([photo for photo, _ in faint], 1)
    usual = model.calibration.set_thresholds(0.9, CLASSES)[1]
    held_by_usual = [
        (x.raw_probabilities[1] >= usual)[mask == 1].mean() for x, (_, mask) in zip(results, faint, strict=True)
    ]
    within = [pair for pair, result in zip(faint, results, strict=True) if result.within_calibration]
    assert len(within) >= 16
    assert np.mean(held_by_usual) < 0.9 < held(model, within)
    assert all(x.prediction_set(0.9)[1][x.raw_probabilities[1] >= usual].all() for x in results)


def test_a_model_that_is_sure_and_blind_in_the_dark_still_keeps_its_promise(model):
    dark = [(photo // 3, mask) for photo, mask in frames(5, seed=2)]
    assert all(model.predict(photo, 1).probabilities[0].min() > 0.5 for photo, _ in dark)
    assert held(model, dark) > 0.9


@pytest.mark.parametrize("kind", ["black", "grey", "white", "noise", "tinted"])
def test_nothing_is_promised_for_a_blank_or_foreign_photo(kind, model):
    noise = np.random.default_rng(0).integers(256, size=(*SIZE, 3))
    pixels = {"black": 0, "grey": 128, "white": 255, "noise": noise, "tinted": tinted(frames(1, seed=3)[0][0])}[kind]
    assert all(map(promises_nothing, model.compare(np.broadcast_to(pixels, (*SIZE, 3)).astype(np.uint8), 1)))


@pytest.mark.parametrize("forget", [False, True])
def test_fit_novelty_makes_a_site_familiar_but_only_calibrating_promises_anything_there(forget, model, tmp_path):
    site = [(tinted(photo), mask) for photo, mask in frames(22, seed=4)]
    moved = copy.copy(model)
    moved.fit_novelty([photo for photo, _ in site], forget)
    moved.save(tmp_path / "model.safetensors")
    moved = vision_uq.load(tmp_path / "model.safetensors", "cpu", module=network())
    result = moved.predict(site[0][0], 1)
    assert result.familiar
    assert promises_nothing(result)
    assert moved.predict(frames(1, seed=5)[0][0], 1).within_calibration
    moved.calibrate(site[1:])
    assert moved.predict(site[0][0], 1).within_calibration


def test_each_photo_of_a_batch_has_its_own_promises(model):
    photos = [frames(1, seed=6)[0][0], frames(1, seed=6, contrast=0.6)[0][0], tinted(frames(1, seed=6)[0][0])]
    batch = model.predict_batch(torch.tensor(np.stack(photos)).permute(0, 3, 1, 2), 1)
    alone = model.predict(photos, 1)
    assert batch.within_calibration.tolist() == [True, True, False]
    np.testing.assert_array_equal(batch.abstain(0.02), [result.abstain(0.02) for result in alone])
    np.testing.assert_allclose(batch.probabilities, [result.probabilities for result in alone], atol=1e-5)


def test_a_group_counts_once_with_the_mean_of_its_frames():
    pairs = frames(6, seed=7)
    model = wrapped()
    data = as_dataset(model, pairs)
    groups = "abaaca"
    model.calibrate(
        data.with_frames(replace(x, group=name) for x, name in zip(data.frames, groups, strict=True)),
        SegmentationCalibrationSettings(samples=1),
    )
    errors = np.array([(model.predict(photo, 1).labels != mask).mean() for photo, mask in pairs])
    by_group = [errors[[x == name for x in groups]].mean() for name in "abc"]
    assert model.calibration.frames == (3, 3, 3)
    assert model.calibration.missed[0][-1] == pytest.approx(np.mean(by_group))
    assert len(model.calibration.quality.areas.errors[1]) == 3


def test_a_model_without_a_calibration_has_no_photo_within_it():
    assert not wrapped().predict(frames(1, seed=8)[0][0], 1).within_calibration


def by_distance():
    looks = LookRange(least=(-1.0,) * 8, most=(1.0,) * 8, deviation=(2.0,) * 8)
    return Difficulty((1.0, 0.0, 0.0), usual_distance=0.0, usual_doubt=0.0, looks=looks, most_caution=0.7)


def test_caution_grows_outside_the_range_of_looks_and_does_not_count_the_distance_twice():
    looks = torch.zeros(6, 8)
    looks[:, 6] = torch.tensor([1.0, 3.0, 4.0, -9.0, 9.0, 9.0])
    photos = Measures(torch.tensor([0, 0, 0, 0, 0.5, 2.0]), torch.zeros(6), looks, torch.ones(6, 3))
    assert by_distance().caution(photos).tolist() == pytest.approx([0, 0, 0.35, 0.7, 0.2, 0])


def test_looks_are_those_of_the_photo_as_the_network_sees_it():
    rng = np.random.default_rng(0)
    model = vision_uq.wrap_segmenter(network(), CLASSES, size=SIZE, mean=(0, 0, 0), std=(1, 1, 1))
    large = [[cv2.resize(x, None, fx=5, fy=5, interpolation=cv2.INTER_NEAREST) for x in frame(rng)] for _ in range(21)]
    model.calibrate([tuple(pair) for pair in large[:20]])
    framed = model.description.preprocessing.framed(as_batch(large[20][0]))
    assert model.calibration.premise.difficulty.looks.deviations_outside(looks_of(framed)) < 0.5
    assert model.predict(large[20][0], 1).within_calibration


def test_looks_are_the_logarithms_that_they_are_said_to_be():
    photo = np.random.default_rng(0).uniform(size=(3, 20, 30)) * np.array([1.0, 0.8, 0.5])[:, None, None]
    grey = photo.mean(axis=0)
    across, down = (np.square(np.diff(grey, axis=axis)).mean() for axis in (1, 0))
    red, green, blue = photo.mean(axis=(1, 2))
    clipped, saturation = (photo.max(axis=0) > 0.98).mean(), np.ptp(photo, axis=0).mean() / grey.mean()
    expected = [grey.mean(), grey.std(), across / (2 * grey.var()), across / down, clipped + 0.02, saturation + 0.02]
    found = looks_of(torch.from_numpy(photo)[None])[0].exp()
    np.testing.assert_allclose(found, [*expected, red / green, blue / green], rtol=0.02)


def test_the_stages_are_interpolated_linearly():
    stages, values = (0.0, 0.5, 2.0), np.array([7.0, 3.0, 2.0])
    premise = Premise(None, by_distance(), stages, 9.0, 2.5, (0, 0, 0))
    distance = torch.linspace(-1, 3, 17)
    within, weights = premise.place(Measures(distance, torch.zeros(17), torch.zeros(17, 8), torch.ones(17, 3)))
    np.testing.assert_allclose(weights.numpy() @ values, np.interp(distance, stages, values), rtol=1e-6)
    assert torch.equal(within, distance <= 2.5)


def test_a_spoilt_copy_s_mask_stays_true():
    photo, mask = frames(1, seed=9, contrast=2.5)[0]
    sample = as_dataset(wrapped(), [(photo, mask)])[0]
    for number in range(len(CORRUPTIONS)):
        spoilt = spoilt_copy(sample, number, 255, most_size=(40, 40))
        grey = spoilt.image[..., 0]
        assert spoilt.mask.shape == (40, 40)
        assert grey[spoilt.mask == 1].mean() - grey[spoilt.mask == 0].mean() > grey.std()
