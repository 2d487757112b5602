"""The two kinds of uncertainty map. One that `MAPS` lists reaches results, metrics, overlays, files and ONNX."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features
from vision_uq.segmentation.unknown.detector import PatchDistances
from vision_uq.segmentation.unknown.limits import not_fitted


@dataclass(frozen=True, eq=False)
class MapInputs:
    """The samples' `statistics`, the trunk's `features`, and each patch's distance from what the model was taught.

    `anomaly` (B, h, w) is the distance from the good parts.
    """

    statistics: Classification
    features: Features
    distances: PatchDistances | None
    anomaly: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class UncertaintyMap:
    """Values are at least 0, and higher for less sure. `name` is the result's attribute, and the key in every file.

    `maximum` gives the top of the heat scale from the number of classes alone, so that frames can be compared. A map
    that `needs_detector` exists only after `fit_novelty`, and one that `needs_good_parts` only in a model that was
    trained with photos of those.
    """

    name: str
    title: str
    unit: str = ""
    maximum: Callable[[int], float]
    needs_detector: bool = False
    needs_good_parts: bool = False

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def missing(self) -> ConfigError:
        """For a model whose results lack this map."""
        if not self.needs_good_parts:
            return not_fitted()
        return ConfigError(f"The model has no {self.name} map. For that, train it with some photos of good parts.")


@dataclass(frozen=True, kw_only=True)
class ProbabilityMap(UncertaintyMap):
    """A function from each pixel's mean probabilities (B, C, H, W) to (B, H, W). One pass has it too.

    It is computed last, from probabilities that are scaled to the photo and blended across tiles.
    """

    compute: Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class SampledMap(UncertaintyMap):
    """A function to a map (B, h, w) of any size, which is then scaled to the photo and blended across tiles."""

    compute: Callable[[MapInputs], Tensor]
