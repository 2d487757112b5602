import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage, stats

import vision_uq
from tests.plain_loop import plain_loop
from vision_uq import DataError, VisionUQWarning
from vision_uq.drawing.colours import heat_map
from vision_uq.segmentation.calibration.curves import ErrorCurves
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.segmenter import takes_coarse_statistics
from vision_uq.segmentation.settings import SegmentationCalibrationSettings
from vision_uq.settings.data import DataSettings
from vision_uq.workflows.labelled_frames import frames_for


@pytest.fixture(scope="module")
def model(segmenter_file):
    return vision_uq.load(segmenter_file, "cpu")


@pytest.fixture(scope="module")
def frames(street):
    return vision_uq.open_dataset(street / "segmentation", "test")


def test_the_result_is_that_of_a_plain_loop(model, frames):
    x = model.description.preprocessing(torch.tensor(frames[0].image).permute(2, 0, 1)[None])
    p = plain_loop(model.network, x, samples=6, seed=2)[:, 0].softmax(1).numpy()
    result = model.predict(frames.frames[0].image_path, samples=6, seed=2)
    np.testing.assert_allclose(result.raw_probabilities, p.mean(0), atol=1e-5)
    temperatures = [stage.temperature for stage in model.calibration.stages]
    tempered = p.mean(0) ** (1 / np.dot(result._batch.promises.weights[0].numpy(), temperatures))
    np.testing.assert_allclose(result.probabilities, tempered / tempered.sum(0), atol=1e-4)
    assert result.score == pytest.approx(stats.entropy(p.mean(0), base=p.shape[1]).mean(), abs=1e-5)
    np.testing.assert_allclose(result.variance, p.var(0).mean(0), atol=1e-6)
    information = stats.entropy(p.mean(0)) - stats.entropy(p, axis=1).mean(0)
    np.testing.assert_allclose(result.mutual_information, information, atol=1e-5)
    regional = ndimage.gaussian_filter(information, 72 / 45, mode="mirror")
    np.testing.assert_allclose(result.regional_information, regional, atol=1e-4)
    assert (result.labels == result.probabilities.argmax(0)).all()


@pytest.mark.parametrize("size", [(37, 53), (359, 481), (1, 1)])
def test_maps_have_the_photo_s_size(model, size):
    result = model.predict(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8), samples=3)
    assert result.labels.shape == result.variance.shape == result.mutual_information.shape == size
    assert (result.overlay().shape, result.overlay().dtype) == ((*size, 3), np.uint8)
    np.testing.assert_allclose(result.entropy, stats.entropy(result.raw_probabilities), atol=1e-5)
    assert (result.mutual_information <= result.entropy + 1e-5).all()


def test_a_result_depends_on_the_seed_and_not_on_batch_or_chunk(model, frames, segmenter_file):
    images = [sample.image for sample in frames[:3]]
    random, alone = torch.get_rng_state(), model.predict(images, samples=7)
    batch = torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255
    together = vision_uq.load(segmenter_file, "cpu", chunk_size=2).predict_batch(batch, samples=7)
    np.testing.assert_allclose(together.entropy, [result.entropy for result in alone], atol=1e-4)
    assert np.array_equal(model.predict(images[0], samples=7).entropy, alone[0].entropy)
    assert not np.allclose(model.predict(images[0], samples=7, seed=1).entropy, alone[0].entropy, atol=1e-3)
    assert torch.equal(torch.get_rng_state(), random)


def test_a_mirroring_model_answers_alike_for_a_photo_and_its_mirror_image(model, frames):
    description = replace(model.description, model=replace(model.description.model, mirror=True))
    mirroring, photo = vision_uq.Segmenter(description), frames[0].image
    mirroring._load_tensors(model._tensors())

    def asymmetry(segmenter):
        plain, mirrored = (segmenter.compare(x, samples=2)[1].raw_probabilities for x in (photo, photo[:, ::-1]))
        return np.abs(plain - mirrored[..., ::-1]).max()

    assert asymmetry(mirroring) < 1e-4 < 0.05 < asymmetry(model)
    assert (mirroring.predict(photo, 4).labels == model.predict(photo, 4).labels).mean() > 0.9


def test_early_stopping_reports_its_count(model, frames):
    result = model.predict(frames[0].image, samples=400, tolerance=0.05)
    assert result.samples < 400
    np.testing.assert_allclose(result.entropy, model.predict(frames[0].image, result.samples).entropy, atol=1e-4)


def test_far_fewer_samples_get_the_calibration_of_one_sample_or_no_promise(model, frames):
    many, one, photo = copy.copy(model), copy.copy(model), frames[0].image
    many.calibrate(frames[1:6], SegmentationCalibrationSettings(samples=12))
    one.calibrate(frames[1:6], SegmentationCalibrationSettings(samples=1))
    assert many.predict(photo, 3).calibration == many.calibration
    for samples in (1, 2):
        assert many.predict(photo, samples).calibration.missed == one.calibration.missed != many.calibration.missed
    np.testing.assert_allclose(many.predict(photo, 1).probabilities, one.predict(photo, 1).probabilities, atol=1e-6)
    many.description = replace(many.description, calibration=replace(many.calibration, one_sample=None))
    with pytest.raises(vision_uq.ConfigError, match="as few as 2 samples"):
        many.predict(photo, 2).abstain(0.1)


def test_the_default_decoder_samples_its_finest_level_alone_and_scales_the_statistics(model, frames):
    encoder = replace(model.description.model.encoder, dropout=0.0)
    settings = replace(model.description.model, encoder=encoder, dropout_levels=1, coarse_statistics=True)
    cheap = vision_uq.Segmenter(replace(model.description, model=settings, calibration=None, unknown=None))
    cheap._load_tensors(model._tensors())
    x = model.description.preprocessing(torch.tensor(frames[0].image).permute(2, 0, 1)[None])
    assert sorted(cheap.network.trunk(x)) == ["decoded", "level3"]
    assert torch.equal(cheap.network(x), model.network(x))
    network = copy.deepcopy(cheap.network)
    network.__class__ = type("Coarse", (type(network),), {"forward": lambda self, x: self.head(self.trunk(x))})
    mean = plain_loop(network, x, samples=6).softmax(2).mean(0)
    result = cheap.predict(frames[0].image, 6)
    np.testing.assert_allclose(result.raw_probabilities, F.interpolate(mean, (72, 96), mode="bilinear")[0], atol=1e-5)
    assert result.variance.max() > 0
    cheap.calibrate(frames[:2])
    assert cheap.to("cpu", fast=True).calibration is cheap.description.calibration


def test_a_used_model_and_its_result_can_be_pickled(model, frames):
    result = model.predict(frames[0].image, 4)
    other_model, other_result = pickle.loads(pickle.dumps((model, result)))
    for other in (other_model.predict(frames[0].image, 4), other_result):
        assert np.array_equal(other.probabilities, result.probabilities)
        assert np.array_equal(other.unknown, result.unknown)


def test_heat_maps_share_one_scale(model, frames):
    result = model.predict(frames[0].image, samples=2)
    assert np.array_equal(result.heat_map(), heat_map(result.entropy, math.log(len(model.classes))))
    assert np.array_equal(heat_map(np.array([[0.1, 0.2]]), 2)[0, 0], heat_map(np.array([[0.1, 1.9]]), 2)[0, 0])


@pytest.mark.parametrize("image", [np.zeros(8, np.uint8), np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), None])
def test_what_is_no_photo_is_refused(model, image):
    with pytest.raises(DataError, match="RGB uint8"):
        model.predict(image)


def test_pil_images_and_grey_arrays_are_photos(model, frames):
    grey = frames[0].image[..., 1]
    expected = model.predict(np.dstack([grey] * 3), 2).entropy
    turned = Image.fromarray(np.rot90(grey))
    turned.getexif()[0x0112] = 6
    forms = [
        grey,
        grey[..., None],
        turned,
        Image.fromarray(grey).convert("RGBA"),
        Image.fromarray(grey * np.uint16(257)),
    ]
    assert all(np.array_equal(result.entropy, expected) for result in model.predict(forms, 2))


def test_moving_a_model_keeps_its_settings(segmenter_file, frames):
    model = vision_uq.load(segmenter_file, "cpu", precision="bf16", chunk_size=3)
    before = model.predict(frames[0].image, 4).entropy
    assert np.array_equal(model.to("cpu").predict(frames[0].image, 4).entropy, before)
    assert not np.array_equal(model.to("cpu", precision="float32").predict(frames[0].image, 4).entropy, before)


def test_fast_takes_the_statistics_at_the_decoder_s_stride_under_a_calibration_of_its_own(
    model, segmenter_file, frames
):
    fast = vision_uq.load(segmenter_file, "cpu", fast=True, precision="float32")
    x = model.description.preprocessing(torch.tensor(frames[0].image).permute(2, 0, 1)[None])
    network = copy.deepcopy(model.network)
    network.__class__ = type("Coarse", (type(network),), {"forward": lambda self, x: self.head(self.trunk(x))})
    coarse = plain_loop(network, x, samples=6).softmax(2).mean(0)
    result = fast.predict(frames[0].image, 6)
    np.testing.assert_allclose(result.raw_probabilities, F.interpolate(coarse, (72, 96), mode="bilinear")[0], atol=1e-5)
    assert result.calibration == model.description.fast_calibration != model.description.calibration

    held_out = frames_for(fast, DataSettings(), "holdout")
    raw = [result.raw_probabilities for result in fast.predict([sample.image for sample in held_out], 8)]
    evidence = (ErrorCurves.of_image(torch.tensor(p), x.mask, 255) for p, x in zip(raw, held_out, strict=True))
    assert SegmentationCalibration.fit(evidence, 8).temperature == pytest.approx(
        result.calibration.temperature, rel=2e-3
    )


def test_an_older_file_keeps_the_statistics_that_its_calibration_is_for(model, frames, tmp_path):
    older = copy.copy(model)
    older.description = replace(model.description, fast_calibration=None)
    older.save(path := tmp_path / "older.safetensors")
    with pytest.warns(VisionUQWarning, match="vision-uq calibrate"):
        fast = vision_uq.load(path, "cpu", fast=True, precision="float32")
    expected = model.predict(frames[0].image)
    assert np.array_equal(fast.predict(frames[0].image).probabilities, expected.probabilities)
    fast.calibrate(frames[:2])
    assert takes_coarse_statistics(fast)


def test_threads_with_their_own_seeds_get_what_they_would_get_alone(model, segmenter_file, frames):
    fresh, photo = vision_uq.load(segmenter_file, "cpu", chunk_size=2), frames[0].image
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda seed: fresh.predict(photo, 8, seed).entropy, [*range(8)] * 3))
    expected = [fresh.predict(photo, 8, seed).entropy for seed in range(8)]
    np.testing.assert_array_equal(found, expected * 3)


def test_floats_outside_the_unit_range_are_refused(model):
    with pytest.raises(DataError, match=r"\[0, 1\]"):
        model.predict_batch(255 * torch.rand(1, 3, 8, 8))
