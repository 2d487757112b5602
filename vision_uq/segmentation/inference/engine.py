"""The one way from photos to estimates: whole or in tiles, for prediction, evaluation, calibration and export."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from torch import Tensor

from vision_uq.core.sources import SampleSource
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.sampling.moments import ClassMoments
from vision_uq.sampling.samples import EMBEDDING, Samples
from vision_uq.segmentation.calibration.looks import looks_of
from vision_uq.segmentation.inference.estimates import DISTANCE, LOOKS, MEAN, NOVELTY, Estimate, HeldEstimate, Tensors
from vision_uq.segmentation.inference.tiling import TiledEstimate, Tiling
from vision_uq.segmentation.inspection.good_parts import GoodParts
from vision_uq.segmentation.maps import MAPS
from vision_uq.segmentation.maps.kinds import MapInputs, SampledMap, UncertaintyMap
from vision_uq.segmentation.unknown.detector import Detector, PatchDistances
from vision_uq.settings.commands import OVERLAP

# The tiles of a wrapped network that has no size of its own.
DEFAULT_TILE = (512, 512)
# Such a network takes a photo in tiles if the photo has more probabilities than this.
MOST_VALUES_IN_ONE_PASS = 2**28
# Tiles with more probabilities than this are not kept, but sampled again if the probabilities are asked for.
MOST_VALUES_KEPT = 2**27
# As a number of samples, this stands for one pass with dropout off.
SINGLE_PASS = 0


@dataclass(frozen=True)
class Query:
    """An estimate that is wanted: of this many `samples`, or fewer if every standard error falls under `tolerance`.

    Statistics are taken at the size of the network's input or, if `coarse`, at that of its logits. The sampled maps
    can be left out, or only those that need the detector.
    """

    samples: int
    coarse: bool = False
    with_maps: bool = True
    with_detector: bool = True
    tolerance: float | None = None


@dataclass(frozen=True)
class Inference:
    """A segmenter without its calibration. With a `detector`, estimates have novelty and the maps that need it."""

    source: SampleSource
    preprocessing: Preprocessing
    classes: int
    detector: Detector | None = None
    # How many samples to draw, where a number is asked for.
    count: Callable[[Samples, int], int] = Samples.count
    # From the photos' patches (B, N, D) to their distance (B,) from the calibration frames.
    reference: Callable[[Tensor], Tensor] | None = None
    good_parts: GoodParts | None = None

    @property
    def maps(self) -> list[UncertaintyMap]:
        """Those that its results have."""
        return _maps_given(bool(self.detector), bool(self.good_parts))

    def estimates(
        self, images: Tensor, queries: Sequence[Query], seed: int = 0, overlap: float | None = None
    ) -> Iterator[Estimate]:
        """Answer each query about RGB images (B, 3, H, W) in turn, from one run of the trunk and one series of samples.

        The queries' numbers of samples must not fall. With an `overlap`, any model works in tiles.
        """
        size = (images.shape[2], images.shape[3])
        tiling = self._tiling(size, overlap)
        if tiling is None:
            return self.whole_estimates(images, queries, seed)
        blend = partial(TiledEstimate, tiling, size, self.classes)
        if len(images) * self.classes * math.prod(size) > MOST_VALUES_KEPT:
            return (blend(partial(self._sample_tiles, tiling, images, query, seed)) for query in queries)
        runs: Iterable[Iterator[HeldEstimate]] = (self.whole_estimates(x, queries, seed) for x in tiling.cut(images))
        if len(queries) > 1:
            runs = list(runs)  # each tile keeps its features and statistics for the next query
        return (blend(lambda: map(next, runs)).held() for _ in queries)

    def whole_estimates(self, images: Tensor, queries: Sequence[Query], seed: int) -> Iterator[HeldEstimate]:
        """As `estimates`, with the network seeing each image in one piece."""
        framed = self.preprocessing.framed(images)
        inputs = self.preprocessing.normalise(framed)
        with_maps = any(query.with_maps for query in queries)
        detector = self.detector if any(query.with_maps and query.with_detector for query in queries) else None
        reference = self.reference if with_maps else None
        good_parts = self.good_parts if with_maps else None
        samples = self.source.start(inputs, embed=bool(detector or reference or good_parts))
        anomaly = good_parts(samples.features[EMBEDDING], framed) if good_parts else None
        distances = PatchDistances.of(detector, images, inputs, samples.features[EMBEDDING]) if detector else None
        figures = {LOOKS: looks_of(framed)} if with_maps else {}
        if distances:
            figures[NOVELTY] = distances.novelty
        if reference:
            figures[DISTANCE] = reference(samples.features[EMBEDDING].flatten(2).transpose(1, 2))

        def new_moments(coarse: bool) -> ClassMoments:
            size = None if coarse else (inputs.shape[2], inputs.shape[3])
            return ClassMoments(size=size, scratch_bytes=samples.scratch_bytes)

        running = {query.coarse: new_moments(query.coarse) for query in queries}
        single_pass = cache(samples.single_pass)
        for query in queries:
            if query.samples == SINGLE_PASS:
                moments = new_moments(query.coarse)
                moments.add(single_pass().unsqueeze(0))
            else:
                moments = running[query.coarse]
                samples.fold(list(running.values()), self.count(samples, query.samples), seed, query.tolerance)
            if query.with_maps:
                given = MapInputs(moments.result(), samples.features, distances, anomaly)
                tensors = _with_maps(given, query.with_detector)
            else:
                tensors = {MEAN: moments.mean}
            yield HeldEstimate(tensors, (images.shape[2], images.shape[3]), moments.count, figures)

    def first_input(self, images: Tensor) -> Tensor:
        """What the network is given of the first of these images, or of its first tile."""
        tiling = self._tiling((images.shape[2], images.shape[3]), None)
        return self.preprocessing(images[:1] if tiling is None else next(tiling.cut(images[:1])))

    def _tiling(self, size: tuple[int, int], overlap: float | None) -> Tiling | None:
        too_large = self.preprocessing.size is None and self.classes * math.prod(size) > MOST_VALUES_IN_ONE_PASS
        if overlap is None and not (self.preprocessing.tiled or too_large):
            return None
        return Tiling(size, self.preprocessing.size or DEFAULT_TILE, OVERLAP if overlap is None else overlap)

    def _sample_tiles(
        self, tiling: Tiling, images: Tensor, query: Query, seed: int, with_maps: bool = True
    ) -> Iterator[HeldEstimate]:
        query = replace(query, with_maps=query.with_maps and with_maps)
        return (next(self.whole_estimates(tile, [query], seed)) for tile in tiling.cut(images))


def _maps_given(detector: bool, good_parts: bool) -> list[UncertaintyMap]:
    return [x for x in MAPS if (detector or not x.needs_detector) and (good_parts or not x.needs_good_parts)]


def _with_maps(given: MapInputs, with_detector: bool) -> Tensors:
    wanted = _maps_given(with_detector and given.distances is not None, given.anomaly is not None)
    maps = {entry.name: entry.compute(given) for entry in wanted if isinstance(entry, SampledMap)}
    return maps | {MEAN: given.statistics.probabilities}
