import copy

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn

import vision_uq
from vision_uq import LearnedDropout, MCDropout, SamplingError, dropout_penalty


def test_the_penalty_is_the_closed_form_and_needs_a_pass():
    net = nn.Sequential(nn.Linear(3, 7), nn.ReLU(), LearnedDropout(0.2), nn.Linear(7, 2))
    with pytest.raises(SamplingError, match="after a forward pass"):
        dropout_penalty(net, rows=50)
    net(torch.ones(4, 3))
    size = net[3].weight.detach().square().sum().item()
    expected = (4 * size / (2 * 0.8) - 7 * stats.bernoulli.entropy(0.2)) / 50
    assert dropout_penalty(net, rows=50, length_scale=2).item() == pytest.approx(expected, rel=1e-5)


def test_soft_masks_drop_at_the_rate_and_keep_the_mean():
    dropped = LearnedDropout(0.3)(torch.ones(200, 500))
    assert (dropped < 0.5 / 0.7).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)


def test_the_rate_falls_as_the_rows_grow():
    def rate(rows):
        torch.manual_seed(0)
        x = torch.randn(rows, 4)
        y = x.sum(dim=1, keepdim=True) + torch.randn(rows, 1)
        net = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), LearnedDropout(), nn.Linear(32, 1))
        optimiser = torch.optim.Adam(net.parameters(), 0.03)
        for chosen in torch.randint(rows, (200, 64)):
            optimiser.zero_grad()
            (F.mse_loss(net(x[chosen]), y[chosen]) / 2 + dropout_penalty(net, rows)).backward()
            optimiser.step()
        return net[2].p

    assert rate(20) > 2 * rate(300) > 4 * rate(30_000)


def test_it_is_sampled_like_plain_dropout_at_its_present_rate():
    learned = nn.Sequential(nn.Linear(3, 40), LearnedDropout(0.1), nn.Linear(40, 2))
    mc, x = MCDropout(learned), torch.randn(2, 3)
    assert mc.explain(x).traced
    learned[1].logit.data += 2
    plain = nn.Sequential(learned[0], nn.Dropout(learned[1].p), learned[2])
    assert learned[1].p == pytest.approx(torch.tensor(0.1).logit().add(2).sigmoid().item())
    torch.testing.assert_close(mc.sample(x, 5), MCDropout(plain).sample(x, 5))
    torch.testing.assert_close(copy.deepcopy(learned).eval()(x), plain.eval()(x))


class Branches(nn.Module):
    """A weighted sum of three dropped copies of its input, one of which a function drops."""

    def __init__(self, traceable):
        super().__init__()
        self.weak, self.strong, self.traceable = nn.Dropout(0.5), vision_uq.Dropout(0.2), traceable

    def forward(self, x):
        if not self.traceable and x.sum() < 0:
            return x
        return self.weak(x) + 4 * self.strong(x) + 3 * F.dropout(x, 0.1, self.training)


@pytest.mark.parametrize("traceable", [True, False])
def test_each_layer_s_share_of_the_variance_is_the_closed_form(traceable):
    # Dropout at rate p gives a value of 1 the variance p / (1 - p).
    expected = {"weak": 1 / 6, "strong": 16 * 0.25 / 6, "": 9 / 9 / 6}
    shares = MCDropout(Branches(traceable)).variance_by_layer(torch.ones(2, 2000), samples=20)
    assert list(shares) == list(expected)
    assert shares == pytest.approx(expected, abs=0.01)
