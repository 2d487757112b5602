"""How unlike anything taught each pixel is."""

from torch import Tensor

from vision_uq.segmentation.maps.kinds import MapInputs, SampledMap


def _unknown(given: MapInputs) -> Tensor:
    assert given.distances
    return given.distances.unknown_map(given.statistics)


MAP = SampledMap(name="unknown", title="unknown", maximum=lambda _: 2.0, needs_detector=True, compute=_unknown)
