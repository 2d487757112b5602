import weakref

import pytest
import torch

from vision_uq import SamplingError
from vision_uq.sampling import moments
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.moments import ClassMoments, Moments
from vision_uq.sampling.sampler import Sampler
from vision_uq.sampling.samples import DropoutSamples


class Recording:
    """A split model that notes its calls, and runs out of memory past `most_rows`."""

    def __init__(self, most_rows=10**9):
        self.dropout, self.most_rows, self.trunks, self.rows = Dropout(0.5).eval(), most_rows, 0, []

    def trunk(self, x):
        self.trunks += 1
        return {"x": x}

    def head(self, features):
        if len(features["x"]) > self.most_rows:
            raise torch.OutOfMemoryError
        self.rows.append(len(features["x"]))
        return self.dropout(features["x"])


def draw(sampler, x, samples):
    return torch.cat(list(sampler.draws(sampler.trunk(x), samples, seed=0)))


def test_the_trunk_runs_once_and_the_head_in_chunks():
    model = Recording()
    assert draw(Sampler(model, chunk_size=4), torch.ones(2, 5), 10).shape == (10, 2, 5)
    assert (model.trunks, model.rows) == (1, [8, 8, 4])


def test_the_chunk_follows_the_budget():
    features = {"x": torch.ones(1, 1000)}
    small, large = (Sampler(Recording(), memory_budget=size).chunk_size(features) for size in (2**18, 2**20))
    assert small * 4000 < 2**18
    assert large // small == 4
    assert Sampler(Recording(), memory_budget=1).chunk_size(features) == 1


def test_running_out_of_memory_halves_the_chunk_and_changes_no_result():
    model, x = Recording(most_rows=5), torch.randn(1, 7)
    assert torch.equal(draw(Sampler(model, chunk_size=16), x, 16), draw(Sampler(Recording()), x, 16))
    assert model.rows == [4] * 4
    with pytest.raises(torch.OutOfMemoryError):
        draw(Sampler(Recording(most_rows=0), chunk_size=4), x, 4)


def test_a_batch_that_does_not_fit_is_halved_in_the_trunk_the_head_and_the_statistics(monkeypatch):
    def tight(function, batch_of):
        def call(*arguments):
            if batch_of(*arguments) > 2:
                raise torch.OutOfMemoryError
            return function(*arguments)

        return call

    def run(model):
        sampler, found = Sampler(model, chunk_size=4), ClassMoments()
        samples = DropoutSamples(sampler, sampler.trunk(x))
        samples.fold([found], 6, seed=0)
        return samples.single_pass(), found.result().mutual_information

    x = torch.randn(5, 3)
    expected, model = run(Recording()), Recording(most_rows=2)
    model.trunk = tight(model.trunk, len)
    monkeypatch.setattr(moments, "class_statistics", tight(moments.class_statistics, lambda x, *_: x.shape[1]))
    torch.testing.assert_close(run(model), expected)


@pytest.mark.parametrize("samples", [8, 500])
def test_folding_holds_on_to_no_earlier_chunk(samples):
    alive, outputs = [], []

    class Watching(Recording):
        def head(self, features):
            alive.append(sum(output() is not None for output in outputs))
            output = super().head(features)
            outputs.append(weakref.ref(output))
            return output

    DropoutSamples(Sampler(Watching(), chunk_size=4), {"x": torch.ones(1, 5)}).fold([Moments()], samples, seed=0)
    assert alive == [0] * (samples // 4)


@pytest.mark.parametrize("samples", [0, -1, 2.5, 10**9])
def test_a_senseless_number_of_samples_is_refused(samples):
    with pytest.raises(SamplingError, match="samples"):
        draw(Sampler(Recording()), torch.ones(1, 2), samples)
