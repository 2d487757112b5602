import numpy as np
import pytest
import torch
from scipy import special, stats

from vision_uq import SamplingError
from vision_uq.sampling import fused
from vision_uq.sampling.moments import ClassMoments, Moments


def folded(moments, samples, chunk):
    for part in samples.split(chunk):
        moments.add(part)
    return moments


@pytest.mark.parametrize("chunk", [1, 3, 50])
def test_moments_survive_a_large_offset(chunk):
    samples = 1e4 + torch.randn(50, 4, 3)
    before = samples.clone()
    moments = folded(Moments(), samples, chunk)
    np.testing.assert_allclose(moments.mean, samples.double().mean(0), rtol=1e-6)
    np.testing.assert_allclose(moments.variance, samples.double().numpy().var(0), rtol=2e-3)
    assert moments.largest_standard_error() == pytest.approx(stats.sem(samples.double().numpy()).max(), rel=2e-3)
    assert torch.equal(samples, before)


@pytest.mark.parametrize("shape", [(2, 5), (2, 5, 3, 4), (1, 5, 90, 90)])
@pytest.mark.parametrize("chunk", [1, 4])
def test_softmax_statistics_agree_with_scipy(shape, chunk):
    logits = 3 * torch.randn(10, *shape)
    p = special.softmax(logits.double().numpy(), axis=2)
    result = folded(ClassMoments(), logits, chunk).result()
    total = stats.entropy(p.mean(0), axis=1)
    np.testing.assert_allclose(result.probabilities, p.mean(0), atol=1e-6)
    np.testing.assert_allclose(result.entropy, total, atol=1e-5)
    np.testing.assert_allclose(result.mutual_information, total - stats.entropy(p, axis=2).mean(0), atol=1e-5)
    np.testing.assert_allclose(result.variance, p.var(0).mean(1), atol=1e-6)


def test_sigmoid_entropies_add_up_over_independent_classes():
    logits = torch.randn(9, 2, 3)
    p = special.expit(logits.double().numpy())
    result = folded(ClassMoments("sigmoid"), logits, 2).result()
    total = stats.bernoulli.entropy(p.mean(0)).sum(1)
    np.testing.assert_allclose(result.entropy, total, atol=1e-5)
    np.testing.assert_allclose(result.mutual_information, total - stats.bernoulli.entropy(p).sum(2).mean(0), atol=1e-5)


def test_probabilities_on_another_axis_give_the_same_result():
    logits = torch.randn(6, 2, 5, 7)
    expected = folded(ClassMoments(), logits, 6).result()
    result = folded(ClassMoments("none", class_dim=-1), logits.softmax(2).mT, 4).result()
    torch.testing.assert_close(result.mutual_information, expected.mutual_information)


def test_one_sample_and_impossible_classes_give_zeros_not_nan():
    result = folded(ClassMoments(), torch.tensor([[[0.0, -torch.inf]]]), 1).result()
    assert result.entropy == result.mutual_information == result.variance == 0


def test_half_precision_samples_have_float32_statistics():
    assert folded(ClassMoments(), torch.randn(4, 2, 3).bfloat16(), 2).result().entropy.dtype == torch.float32


@pytest.mark.parametrize(("options", "cause"), [({}, "sigmoid"), ({"class_dim": 3}, "class_dim")])
def test_meaningless_requests_are_refused(options, cause):
    with pytest.raises(SamplingError, match=cause):
        ClassMoments(**options).add(torch.zeros(2, 3, 1))


@pytest.mark.parametrize("gain", [3, 300])  # the second would underflow between pixels
@pytest.mark.parametrize(
    ("small", "size"), [((23, 30), (92, 120)), ((17, 40), (101, 133)), ((3, 4), (7, 9)), ((9, 8), (4, 9))]
)
@pytest.mark.parametrize("by_kernel", [False, True])
def test_scaling_in_bands_gives_the_statistics_of_scaled_logits(small, size, gain, by_kernel, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    monkeypatch.setattr(fused, "LEAST_CPU_VALUES", 0 if by_kernel else 2**40)
    assert fused.is_usable(torch.ones(1, 1, 5, *small), "softmax", size) == by_kernel
    logits = gain * torch.randn(9, 2, 5, *small)
    large = torch.stack([torch.nn.functional.interpolate(x.double(), size, mode="bilinear") for x in logits])
    p = special.softmax(large.numpy(), axis=2)
    result = folded(ClassMoments(size=size, scratch_bytes=5 * logits[0].nbytes), logits, 2).result()
    information = stats.entropy(p.mean(0), axis=1) - stats.entropy(p, axis=2).mean(0)
    np.testing.assert_allclose(result.probabilities, p.mean(0), atol=2e-6 * gain)
    np.testing.assert_allclose(result.mutual_information, information, atol=1e-5 * gain)
    np.testing.assert_allclose(result.variance, p.var(0).mean(1), atol=1e-6 * gain)


def test_huge_logits_are_scaled_as_they_are():
    logits = 1e7 * torch.randn(1, 1, 5, 9, 12, generator=torch.Generator().manual_seed(0))
    moments = ClassMoments(size=(36, 48))
    moments.add(logits)
    expected = torch.nn.functional.interpolate(logits[0], (36, 48), mode="bilinear").argmax(dim=1)
    assert torch.equal(moments.mean.argmax(dim=1), expected)


def test_the_cpu_kernel_keeps_impossible_classes_at_zero_and_passes_nan_on():
    logits = torch.randn(3, 1, 4, 5, 6).bfloat16()
    logits[:, :, 1], logits[0, 0, 0, 0, 0] = -torch.inf, torch.nan
    found = fused.class_statistics(logits, "softmax", (10, 12))
    assert found.mean[0, :, 0, 0].isnan().all()
    assert (found.mean[0, 1, 3:] == 0).all()
    assert found.entropies[0, 0, 3:].isfinite().all()
