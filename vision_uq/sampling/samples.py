"""The samples of one batch, once the work that they share is done."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from vision_uq.runtime.errors import SamplingError
from vision_uq.runtime.limits import check_samples
from vision_uq.sampling.moments import Moments
from vision_uq.sampling.sampler import Features, Sampler

# Early stopping looks at fixed counts, so that where it stops does not depend on the chunk size.
CHECK_EVERY = 8
# A feature of this name describes each patch (B, D, h, w) for the trunk's caller. No head reads it.
EMBEDDING = "embedding"


class Samples:
    """`features` are the trunk's. `most` is the number of different samples, or None where dropout gives any number."""

    features: Features
    scratch_bytes: int
    most: int | None = None

    def single_pass(self) -> Tensor:
        """The output (B, ...) with dropout off; of an ensemble, its first member's."""
        raise NotImplementedError

    def draws(self, samples: range, seed: int) -> Iterator[Tensor]:
        """Yield the outputs of these samples, a chunk (t, B, ...) at a time."""
        raise NotImplementedError

    def count(self, wanted: int) -> int:
        """How many samples to draw, where `wanted` are asked for."""
        check_samples(wanted)
        return min(wanted, self.most or wanted)

    def fold(self, moments: Sequence[Moments], wanted: int, seed: int, tolerance: float | None = None) -> None:
        """Bring each of `moments` to `wanted` samples, or to fewer once every standard error is under `tolerance`."""
        if tolerance is not None and not tolerance > 0:
            raise SamplingError(f"tolerance must be positive, not {tolerance}.")
        count = self.count(wanted)
        stride = count if tolerance is None else CHECK_EVERY
        for start in range(moments[0].count, count, stride):
            for chunk in self.draws(range(start, min(start + stride, count)), seed):
                for running in moments:
                    running.add(chunk)
                del chunk  # or two chunks would be alive during the next pass
            if tolerance is not None and moments[0].largest_standard_error() < tolerance:
                break


class DropoutSamples(Samples):
    """Passes of one head, each under masks of its own, in order."""

    def __init__(self, sampler: Sampler, features: Features) -> None:
        self.sampler = sampler
        self.features = features
        self._for_head = {name: x for name, x in features.items() if name != EMBEDDING}
        self.scratch_bytes = sampler.scratch_bytes(next(iter(features.values())).device)

    def single_pass(self) -> Tensor:
        return self.sampler.single_pass(self._for_head)

    def draws(self, samples: range, seed: int) -> Iterator[Tensor]:
        return self.sampler.draws(self._for_head, samples, seed)


class OnePass(DropoutSamples):
    """A model without dropout, all of whose samples are the same."""

    most = 1

    def single_pass(self) -> Tensor:
        return self._output

    def draws(self, samples: range, seed: int) -> Iterator[Tensor]:
        return (self._output[None] for _ in samples)

    @cached_property
    def _output(self) -> Tensor:
        return super().single_pass()


class EnsembleSamples(Samples):
    """Sample t comes from member t mod N, so that members weigh alike at any count. Chunks come member by member."""

    def __init__(self, members: Sequence[Samples]) -> None:
        self._members = members
        self.features = members[0].features
        self.scratch_bytes = members[0].scratch_bytes
        self.most = len(members) if all(member.most for member in members) else None

    def single_pass(self) -> Tensor:
        return self._members[0].single_pass()

    def draws(self, samples: range, seed: int) -> Iterator[Tensor]:
        size = len(self._members)
        for index, member in enumerate(self._members):
            yield from member.draws(samples[(index - samples.start) % size :: size], seed)


class SeparateImages(Samples):
    """A batch whose images must pass through the model one by one."""

    def __init__(self, images: Sequence[Samples]) -> None:
        self._images = images
        self.scratch_bytes = images[0].scratch_bytes
        self.most = images[0].most

    @cached_property
    def features(self) -> Features:  # type: ignore[override]
        """Those that have the batch first. Such a model may share others, such as a statistic of the whole image."""
        names = (name for name, x in self._images[0].features.items() if x.shape[:1] == (1,))
        return {name: torch.cat([x.features[name] for x in self._images]) for name in names}

    def single_pass(self) -> Tensor:
        return torch.cat([image.single_pass() for image in self._images])

    def draws(self, samples: range, seed: int) -> Iterator[Tensor]:
        # The images could have chunks of different sizes, so their samples go one by one too.
        rows = ((row for chunk in image.draws(samples, seed) for row in chunk.split(1)) for image in self._images)
        return (torch.cat(parts, dim=1) for parts in zip(*rows, strict=True))


def as_one_batch(parts: Sequence[Samples]) -> Samples:
    return parts[0] if len(parts) == 1 else SeparateImages(parts)
