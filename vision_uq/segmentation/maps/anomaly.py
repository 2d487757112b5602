"""How unlike the good parts each place is. The oddest place of a good photo usually has about 1."""

from torch import Tensor

from vision_uq.segmentation.maps.kinds import MapInputs, SampledMap


def _anomaly(given: MapInputs) -> Tensor:
    assert given.anomaly is not None
    return given.anomaly


MAP = SampledMap(name="anomaly", title="anomaly", maximum=lambda _: 2.0, needs_good_parts=True, compute=_anomaly)
