"""One photo's result, as `Segmenter.predict` returns it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vision_uq.drawing.colours import Colour
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.batch import SegmentationBatch, WithMaps
from vision_uq.segmentation.calibration.levels import USUAL_LEVEL
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.inspection.calibration import EVEN_ODDS
from vision_uq.segmentation.inspection.objects import DefectObject, MarkedPhoto, objects_of
from vision_uq.segmentation.inspection.parts import require_background
from vision_uq.segmentation.inspection.rates import DECISIONS, USUAL_RATE
from vision_uq.segmentation.maps.mutual_information import regional
from vision_uq.segmentation.pictures import UNKNOWN_MASK, Pictures
from vision_uq.segmentation.unknown.limits import Limits
from vision_uq.segmentation.unknown.objects import UnknownObject, objects_in
from vision_uq.settings.commands import FALSE_ALARMS


@dataclass(frozen=True, eq=False)
class Segmentation(WithMaps[np.ndarray]):
    """One photo's result, at the photo's own size.

    Attributes:
        labels: (H, W), indices into `classes`.
        maps: The uncertainty maps (H, W) by name, each of which is an attribute too. `entropy` is the total uncertainty
            and `mutual_information` the model's share of it, both in nats. `variance` is that of the probabilities,
            averaged over the classes. A model that was trained with good parts has `anomaly`, the distance from those.
        samples: How many samples it comes from.
        image: The photo, RGB uint8 (H, W, 3).

    Example:
        ```python
        result = model.predict("street.jpg")
        sure_road = (result.labels == result.classes.index("road")) & ~result.abstain(0.02)
        ```
    """

    labels: np.ndarray = field(repr=False)
    maps: Mapping[str, np.ndarray] = field(repr=False)
    samples: int
    image: np.ndarray = field(repr=False)
    classes: tuple[str, ...]
    colours: tuple[Colour, ...] = field(repr=False)
    calibration: SegmentationCalibration | None = field(repr=False)
    limits: Limits | None = field(repr=False)
    _batch: SegmentationBatch = field(repr=False)

    @classmethod
    def _of(
        cls, batch: SegmentationBatch, image: np.ndarray, classes: tuple[str, ...], colours: tuple[Colour, ...]
    ) -> "Segmentation":
        """From a batch of one photo."""
        batch = batch._on_host()
        labels, maps = batch.labels[0].numpy(), {name: x[0].numpy() for name, x in batch.maps.items()}
        return cls(labels, maps, batch.samples, image, classes, colours, batch.calibration, batch.limits, batch)

    def __getstate__(self) -> dict[str, Any]:
        """`labels` and `maps` share the batch's memory, which a copy would hold twice."""
        return {name: getattr(self, name) for name in ("_batch", "image", "classes", "colours")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self._of(*state.values())))

    @property
    def probabilities(self) -> np.ndarray:
        """(C, H, W), calibrated where the model holds a calibration. They take memory only once they are read."""
        return self._batch.probabilities[0].numpy()

    @property
    def raw_probabilities(self) -> np.ndarray:
        """(C, H, W): the samples' mean, never calibrated. They take memory only once they are read."""
        return self._batch.raw_probabilities[0].numpy()

    @property
    def within_calibration(self) -> bool:
        """Whether the calibration has seen photos as strange and as hard as this one.

        If not, nothing is promised: sets and recall masks hold everything, every pixel is abstained on, area intervals
        span the photo, and the expected Dice is 0. It is false too for a model without a calibration.
        """
        return bool(self._batch.within_calibration)

    @property
    def novelty(self) -> float:
        """How strange the whole photo is: its patches' mean cosine distance from what was taught, from 0 to 2.

        A blank, saturated or noise frame has 2.
        """
        return float(self._batch.novelty)

    @property
    def familiar(self) -> bool:
        """Whether `novelty` is usual. That is so for 95% or more of the photos that are like the training data."""
        return bool(self._batch.familiar)

    def unknown_objects(self, false_alarms: float = FALSE_ALARMS, min_area: int | None = None) -> list[UnknownObject]:
        """The connected regions of `unknown_mask`, with the largest and least known first.

        Args:
            false_alarms: As for `unknown_mask`.
            min_area: Regions of fewer pixels are left out. The default is 1/2000 of the photo.
        """
        return objects_in(self.unknown_mask(false_alarms), self.unknown, min_area)

    @property
    def score(self) -> float:
        """For the whole image, in [0, 1] and higher for less sure: the mean entropy, as a share of the largest."""
        return float(self._batch.score)

    @property
    def expected_dice(self) -> np.ndarray:
        """The Dice that each class's mask is expected to have: (C,), in [0, 1]. A class rightly absent counts as 1.

        It is an estimate. It is 0 where nothing is known: outside the calibration, and for a class that is not
        predicted, unless the calibration frames showed that the model finds it.
        """
        return self._batch.expected_dice[0].numpy().copy()

    @property
    def expected_quality(self) -> float:
        """The expected mean Dice of the classes that are present, background aside: in [0, 1].

        Where no class is predicted, it is the probability that none was missed.
        """
        return float(self._batch.expected_quality)

    def area_interval(self, name: str | int, level: float = USUAL_LEVEL) -> tuple[float, float]:
        """An interval on a class's area, which always holds the predicted area.

        Args:
            name: The class's name or index.
            level: It holds the true area for at least this share of the photos that are like the calibration frames.

        Returns:
            The low and the high end, in pixels. They span the photo if too few calibration frames hold the class.

        Raises:
            ConfigError: If the model has too few calibration frames for this level.
        """
        low, high = self._batch.assessment.area_intervals(level)[0, _index_of(name, self.classes)].tolist()
        return low, high

    def recall_mask(self, name: str | int, level: float = USUAL_LEVEL) -> np.ndarray:
        """Where a class may be. The mask holds all pixels that have the class as their label.

        Args:
            name: The class's name or index.
            level: On average over photos that are like the calibration frames, the mask holds at least this share of
                the class's true pixels. It does not do so for each photo.

        Returns:
            Boolean (H, W).

        Raises:
            ConfigError: If too few calibration frames hold the class.
        """
        index = _index_of(name, self.classes)
        promises = self._batch.promises
        promises.calibration.require_examples(level, [index], self.classes, "Recall masks")
        threshold = promises.class_thresholds(level)[0, index]
        return self._batch._per_pixel(lambda raw, labels: (raw[:, index] >= threshold) | (labels == index))[0].numpy()

    @property
    def regional_information(self) -> np.ndarray:
        """The mutual information averaged around each pixel, (H, W) in nats. It is for finding unknown things.

        Every edge between known classes is a thin unsure line. The blur fades those, and leaves unsure areas.
        """
        return regional(self._batch.maps["mutual_information"])[0].numpy()

    def prediction_set(self, level: float = 0.95, by_class: bool | None = None) -> np.ndarray:
        """The classes that each pixel may be. A set always holds the pixel's label, and grows in a harder photo.

        Args:
            level: On average over photos that are like the calibration frames, at least this share of a photo's pixels
                have their true class in their set. That does not hold for each pixel, nor for each photo.
            by_class: Hold the pixels of each class to the level, which protects rare classes. That is the default where
                one class dominates, and a class that too few calibration frames hold is then in every set.

        Returns:
            Boolean (C, H, W).

        Raises:
            ConfigError: If the model has too few calibration frames for this level.
        """
        thresholds = self._batch.promises.set_thresholds(level, self.classes, by_class)
        return self._batch.classes_from(thresholds)[0].numpy()

    def abstain(self, error_rate: float = 0.02, by_class: bool | None = None) -> np.ndarray:
        """The pixels to distrust.

        Args:
            error_rate: The share of the other pixels that was wrong in calibration, in photos as hard as this one. It
                is an estimate, without the guarantee that sets have.
            by_class: Hold the pixels of each label to that rate, so that a large background hides no small class. That
                is the default where one class dominates, or as `calibration.abstain_by_class` says.

        Returns:
            Boolean (H, W).
        """
        return self._batch.abstain(error_rate, by_class)[0].numpy()

    def presence(self, name: str | int | None = None) -> float:
        """The calibrated probability that the photo holds a defect.

        It draws on the samples, and on how unlike the good parts the photo's oddest place is, so a kind of defect that
        was never labelled raises it too. It holds where defects are as common as in the calibration frames. Outside
        the calibration nothing is ruled out, and it is at least 0.5.

        Args:
            name: A class's name or index. None stands for any class but the background, and the background for none.

        Returns:
            A probability.

        Raises:
            ConfigError: If the model has no background class, or no calibration for inspection.

        Example:
            ```python
            print(result.presence(), result.presence("crack"))
            ```
        """
        found = self._inspected().presence
        return float(found.probability if name is None else found.by_class[0, _index_of(name, self.classes)])

    def decision(self, escapes: float = USUAL_RATE, false_rejects: float = USUAL_RATE) -> str:
        """What to do with the part. Both rates hold on average over parts that are like the calibration frames.

        Args:
            escapes: The share of the defective photos that may pass.
            false_rejects: The share of the good photos that may fail.

        Returns:
            `pass`, `fail` or `review`. A photo outside the calibration always goes to review.

        Raises:
            ConfigError: As for `presence`, or if the model was calibrated on too few parts for a rate.

        Example:
            ```python
            if result.decision(escapes=0.05, false_rejects=0.1) != "pass":
                print("Take it off the line.")
            ```
        """
        return DECISIONS[int(self._inspected().decision(escapes, false_rejects))]

    def objects(
        self, name: str | int | None = None, pixel_size: float | None = None, min_probability: float = EVEN_ODDS
    ) -> list[DefectObject]:
        """The defects: the connected regions of `labels`, background aside, that are likely to be real.

        Args:
            name: Give only those of the class with this name or index.
            pixel_size: The side of a pixel in millimetres. With it, lengths are in mm and areas in square mm.
            min_probability: Leave out what is less likely than this to be real. With 0, every region is given.

        Returns:
            Each with `name`, `box`, `polygon`, `area`, `length` and `probability`. The likeliest comes first.

        Raises:
            ConfigError: As for `presence`, or if `pixel_size` is not positive.

        Example:
            ```python
            longest = max((crack.length for crack in result.objects("crack", pixel_size=0.05)), default=0)
            ```
        """
        batch = self._inspected()
        photo = MarkedPhoto(self.classes, self.labels, batch._raw_confidence[0].numpy(), self.maps.get("anomaly"))
        rated = photo.likely_regions(batch.inspection, self.within_calibration, min_probability)
        if name is not None:
            wanted = _index_of(name, self.classes)
            rated = [pair for pair in rated if pair[0].label == wanted]
        return objects_of(rated, self.classes, pixel_size)

    def to_dict(
        self, escapes: float | None = None, false_rejects: float | None = None, pixel_size: float | None = None
    ) -> dict[str, Any]:
        """All that is not a map, as plain JSON types. What the model cannot give is None.

        Args:
            escapes: As for `decision`. With neither rate given, the decision is at 0.05 if the calibration allows it.
            false_rejects: As for `decision`.
            pixel_size: As for `objects`.

        Returns:
            `width`, `height`, `samples`, `score`, `within_calibration`, `novelty`, `familiar`, `expected_quality`,
            `presence`, `decision` with its `escapes` and `false_rejects`, `objects` with their `pixel_size`, and
            under `classes` each one's `area` in pixels, `expected_dice` and `presence`.

        Raises:
            ConfigError: If an argument is given that `decision` or `objects` would refuse.

        Example:
            ```python
            message = json.dumps(result.to_dict(escapes=0.1, false_rejects=0.1))
            ```
        """
        calibration = self.calibration
        has_quality = bool(calibration and calibration.quality)
        inspection = calibration.inspection if calibration and self._batch.promises.samples else None
        if (escapes, false_rejects, pixel_size) != (None, None, None):
            inspection = self._inspected().inspection
        gates = inspection and inspection.usual_gates(escapes, false_rejects)
        nothing = [None] * len(self.classes)
        by_class = {
            "area": np.bincount(self.labels.ravel(), minlength=len(self.classes)).tolist(),
            "expected_dice": self.expected_dice.tolist() if has_quality else nothing,
            "presence": self._batch.presence.by_class[0].tolist() if inspection else nothing,
        }
        return {
            "width": self.labels.shape[1],
            "height": self.labels.shape[0],
            "samples": self.samples,
            "score": self.score,
            "within_calibration": self.within_calibration,
            "novelty": self.limits and self.novelty,
            "familiar": self.limits and self.familiar,
            "expected_quality": self.expected_quality if has_quality else None,
            "presence": inspection and self.presence(),
            "decision": gates and self.decision(gates.escapes, gates.false_rejects),
            "escapes": gates and gates.escapes,
            "false_rejects": gates and gates.false_rejects,
            "objects": inspection and [found.to_dict() for found in self.objects(pixel_size=pixel_size)],
            "pixel_size": pixel_size,
            "classes": {name: {key: x[i] for key, x in by_class.items()} for i, name in enumerate(self.classes)},
        }

    def overlay(self, false_alarms: float | None = FALSE_ALARMS) -> np.ndarray:
        """The labels' colours over the photo: RGB uint8 (H, W, 3). Unknown objects are striped, unless that is None."""
        return self._pictures(false_alarms).overlay()

    def heat_map(self, measure: str = "entropy") -> np.ndarray:
        """One of the uncertainty maps as RGB uint8 (H, W, 3), on a scale that is the same for every image."""
        return self._pictures(None).heat_map(measure)

    def panel(self, measure: str = "entropy", false_alarms: float | None = FALSE_ALARMS) -> np.ndarray:
        """Photo, `overlay` and heat map side by side, with legend and colour bar: RGB uint8."""
        return self._pictures(false_alarms).panel(measure)

    def _inspected(self) -> SegmentationBatch:
        """The batch, if the model has a background to tell defects from."""
        require_background(self.classes)
        return self._batch

    def _pictures(self, false_alarms: float | None) -> Pictures:
        marked = {UNKNOWN_MASK: self.unknown_mask(false_alarms)} if self.limits and false_alarms is not None else {}
        return Pictures(self.image, self.labels, {**self.maps, **marked}, self.classes, self.colours)


def _index_of(name: str | int, classes: Sequence[str]) -> int:
    if isinstance(name, str) and name in classes:
        return classes.index(name)
    if isinstance(name, int | np.integer) and 0 <= name < len(classes):
        return int(name)
    raise ConfigError(f"The model has no class {name!r}. Give one of {', '.join(classes)}, or its index.")
