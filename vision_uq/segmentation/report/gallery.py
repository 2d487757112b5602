"""The frames that a segmenter got most wrong."""

import math
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from vision_uq.data.dataset import Sample
from vision_uq.drawing.colours import Colour
from vision_uq.drawing.overlays import blend_labels, mark_errors
from vision_uq.report.page import Picture, Section, Slider
from vision_uq.runtime.devices import fetch
from vision_uq.segmentation.maps import map_named
from vision_uq.segmentation.pictures import Pictures

FRAMES = 6


class WorstFrames:
    """Keeps pictures of the few frames with the lowest pixel accuracy so far."""

    def __init__(self, classes: tuple[str, ...], colours: tuple[Colour, ...], measure: str, ignore_index: int) -> None:
        self._classes, self._colours, self._measure, self._ignore_index = classes, colours, measure, ignore_index
        self._worst: dict[tuple[float, str], Slider] = {}

    def offer(self, sample: Sample, maps: Mapping[str, Tensor], accuracy: float, score: float) -> None:
        """`maps` are the `labels` and what else is drawn, (H, W). They leave the device only if they are shown."""
        if math.isnan(accuracy) or (len(self._worst) == FRAMES and (accuracy, sample.name) > max(self._worst)):
            return
        arrays = {name: x.numpy() for name, x in fetch(maps)().items()}
        result = Pictures(sample.image, arrays["labels"], arrays, self._classes, self._colours)
        assert sample.mask is not None
        void = sample.mask == self._ignore_index
        layers = {
            "photo": result.image,
            "labels": result.overlay(),
            "uncertainty": result.heat_map(self._measure),
            "errors": mark_errors(result.image, (result.labels != sample.mask) & ~void),
            "truth": blend_labels(result.image, np.where(void, len(result.classes), sample.mask), result.colours),
        }
        caption = f"{sample.name}: {1 - accuracy:.1%} of the pixels wrong, score {score:.3f}"
        pictures = [Picture.of_photo(layer, name, small=True) for name, layer in layers.items()]
        self._worst[accuracy, sample.name] = Slider(caption, pictures)
        if len(self._worst) > FRAMES:
            del self._worst[max(self._worst)]

    def merge(self, other: "WorstFrames") -> None:
        both = self._worst | other._worst
        self._worst = {key: both[key] for key in sorted(both)[:FRAMES]}

    def section(self) -> Section:
        entry = map_named(self._measure)
        return Section(
            "The worst frames",
            f"Move a slider to fade from one view to the next. Uncertainty is {entry.label}, from black at "
            f"0 to pale yellow at {entry.maximum(len(self._classes)):.3g}. Errors are red, void is dark in the "
            "truth, and stripes on the labels mark what the model takes for unknown.",
            sliders=[self._worst[key] for key in sorted(self._worst)],
            legend=dict(zip(self._classes, self._colours, strict=True)),
        )
