"""The frames that a segmenter got most wrong."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class _Frame:
    sample: Sample
    maps: Mapping[str, np.ndarray]
    caption: str


class WorstFrames:
    """Keeps the few frames with the lowest pixel accuracy so far. They are drawn once, at the end."""

    def __init__(self, classes: tuple[str, ...], colours: tuple[Colour, ...], measure: str, ignore_index: int) -> None:
        self._classes = classes
        self._colours = colours
        self._measure = measure
        self._ignore_index = ignore_index
        self._worst: dict[tuple[float, str], _Frame] = {}

    def offer(self, sample: Sample, maps: Mapping[str, Tensor], accuracy: float, score: float) -> None:
        """`maps` are the `labels` and what else is drawn, (H, W). They leave the device only if they may be shown."""
        if math.isnan(accuracy) or (len(self._worst) == FRAMES and (accuracy, sample.name) >= max(self._worst)):
            return
        arrays = {name: x.numpy() for name, x in fetch(maps)().items()}
        caption = f"{sample.name}: {1 - accuracy:.1%} of the pixels wrong, score {score:.3f}"
        self._worst[accuracy, sample.name] = _Frame(sample, arrays, caption)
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
            sliders=[self._slider(self._worst[key]) for key in sorted(self._worst)],
            legend=dict(zip(self._classes, self._colours, strict=True)),
        )

    def _slider(self, frame: _Frame) -> Slider:
        photo, mask, labels = frame.sample.image, frame.sample.mask, frame.maps["labels"]
        assert mask is not None
        void = mask == self._ignore_index
        pictures = Pictures(photo, labels, frame.maps, self._classes, self._colours)
        layers = {
            "photo": photo,
            "labels": pictures.overlay(),
            "uncertainty": pictures.heat_map(self._measure),
            "errors": mark_errors(photo, (labels != mask) & ~void),
            "truth": blend_labels(photo, np.where(void, len(self._classes), mask), self._colours),
        }
        return Slider(frame.caption, [Picture.of_photo(layer, name, small=True) for name, layer in layers.items()])
