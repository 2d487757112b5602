import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import vision_uq
from vision_uq import SamplingError


def regressor():
    return nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 2))


def test_weight_decay_gives_the_bayesian_answer_of_a_linear_model():
    x, y = torch.randn(30, 3).double(), torch.randn(30).double()
    precision, length_scale = 0.5, 2.0
    posterior_mean = torch.linalg.solve(precision * x.T @ x + length_scale**2 * torch.eye(3), precision * x.T @ y)
    weights = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    decay = vision_uq.weight_decay_from_precision(precision, 30, 0, length_scale)
    optimiser = torch.optim.SGD([weights], 0.1, weight_decay=4 * decay)
    for _ in range(300):
        optimiser.zero_grad()
        nn.functional.mse_loss(x @ weights, y).backward()
        optimiser.step()
    torch.testing.assert_close(weights.detach(), posterior_mean)


def test_precision_and_weight_decay_undo_each_other():
    assert vision_uq.precision_from_weight_decay(1e-6, rows=100, dropout=0.2) == pytest.approx(0.4)
    precision, rates = torch.tensor([1.0, 30.0]), torch.tensor([[0.1], [0.5]])
    decay = vision_uq.weight_decay_from_precision(precision, 7, rates)
    torch.testing.assert_close(vision_uq.precision_from_weight_decay(decay, 7, rates), precision.expand(2, 2))


def test_the_log_likelihood_is_that_of_a_mixture_even_far_out():
    samples, targets, precision = torch.randn(9, 5, 2), torch.randn(5, 2), torch.tensor([0.5, 4.0])
    expected = np.log(stats.norm.pdf(targets, samples, precision**-0.5).mean(0))
    np.testing.assert_allclose(vision_uq.predictive_log_likelihood(samples, targets, precision), expected, rtol=1e-5)
    far = vision_uq.predictive_log_likelihood(torch.zeros(3, 1).half(), torch.tensor([1000.0]).half(), 1)
    assert float(far) == pytest.approx(stats.norm.logpdf(1000))


def test_an_interval_is_the_gaussian_s():
    result = vision_uq.MCDropout(regressor()).regress(torch.randn(4, 3), noise_precision=2)
    expected = stats.norm.interval(0.9, result.mean, result.variance.sqrt())
    np.testing.assert_allclose(torch.stack(result.interval(0.9)), expected, atol=1e-5)
    with pytest.raises(SamplingError, match="level"):
        result.interval(95)


def test_a_draw_is_one_function_and_follows_the_weights():
    net, x = regressor(), torch.randn(6, 3)
    mc = vision_uq.MCDropout(net)
    draw = mc.draw(seed=5)
    before = draw(x)
    assert not torch.allclose(mc.draw(seed=6)(x), before)
    torch.testing.assert_close(torch.cat([draw(row[None]) for row in x]), before)
    with torch.no_grad():
        for weight in (*net[0].parameters(), net[3].bias):
            weight *= 2
    torch.testing.assert_close(draw(x), 2 * before)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("precision_from_weight_decay", (0, 10, 0.1), "weight_decay must be positive"),
        ("weight_decay_from_precision", (1, 0, 0.1), "rows must be positive"),
        ("weight_decay_from_precision", (1, 10, 1), "dropout rate"),
        ("predictive_log_likelihood", (torch.ones(4, 3, 1), torch.ones(3), 1), "must be .T, "),
        ("predictive_log_likelihood", (torch.ones(4, 3), torch.ones(3), torch.ones(3, 1)), "broadcast"),
        ("predictive_log_likelihood", (torch.ones(4, 3), torch.ones(3), float("nan")), "positive"),
    ],
)
def test_a_mistake_is_named(name, arguments, cause):
    with pytest.raises(SamplingError, match=cause):
        getattr(vision_uq, name)(*arguments)
