"""How unlike anything taught each pixel is. `segmentation/unknown` computes it, where the model has been fitted."""

from vision_uq.core.maps import UncertaintyMap

MAP = UncertaintyMap(name="unknown", title="unknown", maximum=lambda _: 2.0)
