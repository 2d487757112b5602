"""The variance of the samples' probabilities, averaged over the classes."""

from vision_uq.segmentation.maps.kinds import SampledMap

MAP = SampledMap(
    name="variance",
    title="variance",
    maximum=lambda classes: (classes - 1) / classes**2 / 4,  # a quarter of its bound, which it seldom comes near
    compute=lambda given: given.statistics.variance,
)
