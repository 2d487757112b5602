"""Named uncertainty maps. One that a task lists reaches its results, metrics, overlays, files and ONNX."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features


@dataclass(frozen=True, kw_only=True)
class UncertaintyMap:
    """Values are at least 0, and higher for less sure. `name` is the result's attribute, and the key in every file.

    `maximum` gives the top of the heat scale from the number of classes alone, so that frames can be compared.
    """

    name: str
    title: str
    unit: str = ""
    maximum: Callable[[int], float]

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


@dataclass(frozen=True, kw_only=True)
class ProbabilityMap(UncertaintyMap):
    """A function from each pixel's mean probabilities (B, C, H, W) to (B, H, W). One pass has it too.

    It is computed last, from probabilities that are scaled to the photo and blended across tiles.
    """

    compute: Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class SampledMap(UncertaintyMap):
    """A function from the samples' statistics and the trunk's features to (B, h, w), of any size.

    The map itself is then scaled to the photo and blended across tiles.
    """

    compute: Callable[[Classification, Features], Tensor]
