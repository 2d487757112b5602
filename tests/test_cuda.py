"""These need a GPU, and skip without one."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import vision_uq
from tests.plain_loop import assert_close
from tests.relocalisation import tiny_map
from tests.sampling.test_mc_dropout import Net, skip
from tests.sampling.test_without_a_gpu import batch_norms
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.sampling import fused
from vision_uq.sampling.statistics import class_statistics

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def exact_float32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("model_file", ["segmenter_file", "relocaliser_file"])
def test_evaluation_matches_the_cpu(model_file, request, tmp_path):
    path = request.getfixturevalue(model_file)
    cpu, gpu = (vision_uq.evaluate(path, tmp_path / name, overrides=[f"device={name}"]) for name in ("cpu", "cuda"))
    for key in (key for key, value in cpu.items() if isinstance(value, float)):
        assert gpu[key] == pytest.approx(cpu[key], rel=1e-2, abs=2e-3), key


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 1e-4), ({"compile": True}, 1e-3), ({"precision": "bf16"}, 0.05), ({"precision": "fp16"}, 0.01)],
)
def test_sampling_matches_the_cpu_and_never_waits(options, tolerance):
    model, x = Net(skip), torch.randn(2, 3, 16, 16)
    expected = vision_uq.MCDropout(model).classify(x, seed=1).probabilities
    mc, x = vision_uq.MCDropout(model.cuda(), **options), x.cuda()
    mc.classify(x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = mc.classify(x, seed=1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(result.probabilities.cpu(), expected, tolerance)


@pytest.mark.parametrize("classes", [1, 2, 11, 150])
@pytest.mark.parametrize("size", [None, (181, 243)])
def test_the_fused_kernel_is_used_and_matches_the_cpu(classes, size):
    outputs, activation = 4 * torch.randn(7, 2, classes, 45, 61), "softmax" if classes > 1 else "sigmoid"
    assert fused.is_usable(outputs.cuda(), activation, size)
    found = fused.class_statistics(outputs.cuda(), activation, size)
    expected = class_statistics(outputs, activation, size)
    torch.testing.assert_close(vars(found), vars(expected), rtol=0, atol=1e-3, check_device=False)


def test_results_hold_no_page_locked_memory(segmenter_file, street):
    photo = vision_uq.open_dataset(street / "segmentation", "test")[0].image
    result = vision_uq.load(segmenter_file, "cuda").predict(photo)
    assert not any(torch.from_numpy(x).is_pinned() for x in (result.labels, result.entropy, result.raw_probabilities))


def test_a_chunk_that_does_not_fit_is_halved():
    mc, x = vision_uq.MCDropout(Net(skip).cuda(), chunk_size=256), torch.randn(1, 3, 256, 256, device="cuda")
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 400 * 2**20
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties(0).total_memory)
    try:
        assert mc.regress(x, 256).samples == 256
        assert mc.explain(x).chunk_size < 256
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize(("experiment", "task"), [("street", "segmentation"), ("street_pose", "relocalisation")])
def test_a_model_trained_in_mixed_precision_loads_on_the_cpu(experiment, task, street, tmp_path):
    path = vision_uq.train(experiment, street / task, tmp_path, ["device=cuda", "train.steps=20"])
    assert vision_uq.evaluate(path, overrides=["device=cpu"])["frames"] == 24


def test_an_ensemble_trains_from_cached_features(street, tmp_path):
    overrides = ["device=cuda", "train.steps=20", "model.encoder.tune_from=layer2", "cache.views=2", "model.members=2"]
    path = vision_uq.train("street", street / "segmentation", tmp_path, overrides)
    default, fast = (vision_uq.evaluate(path, overrides=[f"fast={fast}"])["miou"] for fast in (False, True))
    assert fast == pytest.approx(default, abs=0.02)


def test_batch_norm_does_not_stop_samples_from_sharing_a_pass():
    explanation = vision_uq.MCDropout(batch_norms().cuda()).explain(torch.ones(2, 3, 32, 32, device="cuda"))
    assert (explanation.note, explanation.chunk_size >= 40) == ("", True)


def test_aliked_finds_the_keypoints_that_it_finds_on_the_cpu():
    """Random weights give flat scores, so rounding may move a few of the peaks."""
    cpu = LocalFeatures.named("aliked")
    gpu = LocalFeatures.named("aliked").to(torch.device("cuda"))
    assert all(weight.is_cuda for weight in gpu.tensors().values())
    assert gpu.fingerprint == cpu.fingerprint
    renderer = Renderer(build_street())
    for pose in tiny_map.POSES[:2]:
        photo = renderer.render(tiny_map.CAMERA, pose).image
        expected_pixels, expected_descriptors = cpu.extractor.extract(photo, (256, 192), 200)
        pixels, descriptors = gpu.extractor.extract(photo, (256, 192), 200)
        distances, nearest = KDTree(expected_pixels).query(pixels)
        is_same = distances < 0.05
        assert len(pixels) == 200
        assert is_same.mean() > 0.9
        np.testing.assert_allclose(descriptors[is_same].astype(int), expected_descriptors[nearest[is_same]], atol=2)
    assert gpu.extractor.extract(np.zeros_like(photo), (256, 192), 200)[1].shape[1] == descriptors.shape[1]
