import pytest
import torch
from scipy import stats

from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.masks import MaskStore, Site, keep_mask

CPU = torch.device("cpu")


@pytest.mark.parametrize("p", [0.01, 0.2, 0.5, 0.9])
def test_masks_keep_the_promised_share(p):
    mask = keep_mask(0, 0, 0, (200_003,), p)
    assert stats.binomtest(int(mask.sum()), mask.numel(), 1 - p).pvalue > 1e-3


def test_the_extreme_rates():
    assert keep_mask(0, 0, 0, (999,), 0.0).all()
    assert not keep_mask(0, 0, 0, (999,), 1.0).any()


def test_seed_sample_and_site_each_give_an_independent_mask():
    keys = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    masks = torch.stack([keep_mask(*key, (50_000,), 0.5) for key in keys]).float()
    assert (masks.corrcoef() - torch.eye(4)).abs().max() < 0.02
    assert torch.equal(masks[0].bool(), keep_mask(0, 0, 0, (50_000,), 0.5))


def test_the_store_keeps_no_more_than_its_capacity_and_forgets_other_seeds():
    store, site = MaskStore(capacity=250), Site(0, 0.5, (100,), channels_last=False)
    first, second = store.get(0, range(2), site, CPU), store.get(0, range(2, 4), site, CPU)
    assert store.get(0, range(2), site, CPU) is first
    assert store.get(0, range(2, 4), site, CPU) is not second
    assert not torch.equal(store.get(1, range(2), site, CPU), first)


@pytest.mark.parametrize(("kind", "alike_along"), [("elements", None), ("channels", 2), ("positions", 1)])
def test_training_masks_are_unbiased_and_differ_between_examples(kind, alike_along):
    x = torch.ones(200, 30, 30)
    y = Dropout(0.25, kind)(x)
    assert y.mean() == pytest.approx(1, abs=0.03)
    assert not torch.equal(y[0], y[1])
    assert [axis for axis in (1, 2) if y.std(axis).max() == 0] == ([alike_along] if alike_along else [])
    assert Dropout(0.25, kind).eval()(x) is x
