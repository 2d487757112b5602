import pytest
import torch
from scipy import stats

from vision_uq.sampling import masks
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
    found = torch.stack([keep_mask(*key, (50_000,), 0.5) for key in keys]).float()
    assert (found.corrcoef() - torch.eye(4)).abs().max() < 0.02
    assert torch.equal(found[0].bool(), keep_mask(0, 0, 0, (50_000,), 0.5))


@pytest.fixture
def drawn(monkeypatch):
    """The sample of each mask that a store has had to draw."""
    samples = []
    monkeypatch.setattr(masks, "keep_mask", lambda *arguments: samples.append(arguments[1]) or keep_mask(*arguments))
    return samples


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_store_packs_large_masks_within_its_capacity_and_forgets_other_seeds(channels_last, drawn):
    store, site = MaskStore(capacity=60), Site(0, 0.5, (3, 5, 7), channels_last)
    for _ in range(2):
        found = torch.cat([store.get(0, range(start, start + 2), site, CPU) for start in (0, 2, 4)])
        assert torch.equal(found.bool(), torch.stack([keep_mask(0, sample, 0, site.shape, 0.5) for sample in range(6)]))
        assert (found.stride(1) == 1) == channels_last
    # Two masks take 27 bytes, so the last two of six do not fit.
    assert drawn == [0, 1, 2, 3, 4, 5, 4, 5]
    assert not torch.equal(store.get(1, range(2), site, CPU), found[:2])


def test_masks_for_an_earlier_size_of_photo_make_room(drawn):
    store = MaskStore(capacity=100)
    for length in (700, 701, 701, 701, 701):
        store.get(0, range(1), Site(0, 0.5, (length,), channels_last=False), CPU)
    assert len(drawn) == 3


def test_with_a_period_a_long_mask_repeats_the_start_of_the_usual_one():
    found = MaskStore(0, period=11).get(0, range(1), Site(2, 0.5, (5, 6), channels_last=False), CPU)
    assert torch.equal(found.flatten().bool(), keep_mask(0, 0, 2, (30,), 0.5)[torch.arange(30) % 11])


@pytest.mark.parametrize(("kind", "alike_along"), [("elements", None), ("channels", 2), ("positions", 1)])
def test_training_masks_are_unbiased_and_differ_between_examples(kind, alike_along):
    x = torch.ones(200, 30, 30)
    y = Dropout(0.25, kind)(x)
    assert y.mean() == pytest.approx(1, abs=0.03)
    assert not torch.equal(y[0], y[1])
    assert [axis for axis in (1, 2) if y.std(axis).max() == 0] == ([alike_along] if alike_along else [])
    assert Dropout(0.25, kind).eval()(x) is x
