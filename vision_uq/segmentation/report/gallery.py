"""The frames that a segmenter got most wrong."""

import math
from collections.abc import Sequence

import numpy as np

from vision_uq.data.dataset import Sample
from vision_uq.drawing.colours import Colour
from vision_uq.drawing.overlays import blend_labels, mark_errors
from vision_uq.report.page import Picture, Section, Slider
from vision_uq.segmentation.results import MEASURES, Segmentation, measure_maximum

FRAMES = 6


class WorstFrames:
    """Keeps pictures of the few frames with the lowest pixel accuracy so far."""

    def __init__(self, measure: str, ignore_index: int) -> None:
        self._measure, self._ignore_index = measure, ignore_index
        self._worst: dict[tuple[float, str], Slider] = {}

    def offer(self, sample: Sample, result: Segmentation, accuracy: float) -> None:
        if math.isnan(accuracy) or (len(self._worst) == FRAMES and (accuracy, sample.name) > max(self._worst)):
            return
        assert sample.mask is not None
        void = sample.mask == self._ignore_index
        layers = {
            "photo": result.image,
            "labels": result.overlay(),
            "uncertainty": result.heat_map(self._measure),
            "errors": mark_errors(result.image, (result.labels != sample.mask) & ~void),
            "truth": blend_labels(result.image, np.where(void, len(result.classes), sample.mask), result.colours),
        }
        caption = f"{sample.name}: {1 - accuracy:.1%} of the pixels wrong, score {result.score:.3f}"
        pictures = [Picture.of_photo(layer, name, small=True) for name, layer in layers.items()]
        self._worst[accuracy, sample.name] = Slider(caption, pictures)
        if len(self._worst) > FRAMES:
            del self._worst[max(self._worst)]

    def merge(self, other: "WorstFrames") -> None:
        both = self._worst | other._worst
        self._worst = {key: both[key] for key in sorted(both)[:FRAMES]}

    def section(self, classes: Sequence[str], colours: Sequence[Colour]) -> Section:
        maximum = measure_maximum(self._measure, len(classes))
        return Section(
            "The worst frames",
            f"Move a slider to fade from one view to the next. Uncertainty is {MEASURES[self._measure]}, from black at "
            f"0 to pale yellow at {maximum:.3g}. Errors are red, and void is dark in the truth.",
            sliders=[self._worst[key] for key in sorted(self._worst)],
            legend=dict(zip(classes, colours, strict=True)),
        )
