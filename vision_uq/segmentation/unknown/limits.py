"""Where known ends and unknown begins, from frames that the prototypes do not come from."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from vision_uq.core.novelty import NoveltyLimit
from vision_uq.runtime.devices import fetch, with_float64
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.evaluation.metrics import Ranking
from vision_uq.segmentation.unknown.content import Content
from vision_uq.settings.commands import FEWEST_FALSE_ALARMS, check_false_alarms

# The shares of known pixels that thresholds are stored for.
RATES = np.geomspace(FEWEST_FALSE_ALARMS, 1, 41)
USUAL_RATES = (0.001, 0.01, 0.05)
# No cosine distance is larger.
BLANK_NOVELTY = 2.0


@dataclass(frozen=True)
class Limits:
    """For `pixels`, the thresholds of the map at each of `RATES`."""

    pixels: tuple[float, ...]
    photos: NoveltyLimit

    def widened(self, other: "Limits | None") -> "Limits":
        if other is None:
            return self
        return Limits(tuple(map(max, self.pixels, other.pixels)), self.photos.widened(other.photos))

    def threshold(self, false_alarms: float) -> float:
        check_false_alarms(false_alarms)
        return float(np.interp(np.log(false_alarms), np.log(RATES), self.pixels))


class LimitsTally:
    """Counts the maps and the novelty of frames."""

    def __init__(self) -> None:
        self._pixels, self._novelty = Ranking(), list[Tensor]()

    def add(self, unknown: Tensor, known: Tensor, novelty: Tensor) -> None:
        """Maps (B, H, W), the pixels of them that count, and novelty (B,)."""
        unknown, known = with_float64(unknown), with_float64(known)
        self._pixels.add(unknown, known.new_zeros(()), known)
        self._novelty.append(novelty)

    def thresholds(self) -> tuple[float, ...]:
        return tuple(self._pixels.thresholds(RATES).tolist())

    def limits(self) -> Limits | None:
        """None where no frame shows anything."""
        novelty = np.concatenate([fetch({"novelty": x})()["novelty"].numpy() for x in self._novelty])
        usual = novelty[novelty < BLANK_NOVELTY]
        return Limits(self.thresholds(), NoveltyLimit.fit(usual)) if len(usual) else None


@dataclass(frozen=True)
class MapWeights:
    """How the map comes from the distance. A model stores them, since its thresholds hold for no others.

    The samples' doubt multiplies the distance: by their `entropy`, and by the root of their mutual `information`, each
    as a share of its largest. That fades what is only drawn differently, such as another country's road. In a new
    `scene` everything is somewhat far, so that share of the photo's mean is taken off, and objects stand out.
    """

    entropy: float
    information: float
    scene: float


@dataclass(frozen=True)
class UnknownCalibration:
    """What a model file says of its prototypes.

    `bandwidth` is the cosine distance within which embeddings count as alike, and the map is divided by `unit`.
    `left_out` comes from the fitted photos, each against the prototypes of the other folds, and `held_out` from the
    calibration frames. The wider holds, since either may flatter: the network has learnt the first, and the second
    are often cut from a training video.
    """

    bandwidth: float
    unit: float
    least_content: Content
    left_out: Limits
    held_out: Limits | None
    weights: MapWeights

    @property
    def limits(self) -> Limits:
        return self.left_out.widened(self.held_out)


def not_fitted() -> ConfigError:
    return ConfigError(
        "The model does not know what its training photos look like, so it has no unknown map and no novelty. Call its "
        "fit_novelty(photos), or run vision-uq fit_novelty."
    )
