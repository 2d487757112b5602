"""Inspection as the commands do it: tensors on the device, and then one frame's cells and objects on the host."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from vision_uq.core.pipeline import Arrays
from vision_uq.runtime.files import write_csv, write_text
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.thresholds import not_calibrated, not_calibrated_for
from vision_uq.segmentation.inspection.calibration import InspectionCalibration
from vision_uq.segmentation.inspection.objects import MarkedPhoto, objects_of
from vision_uq.segmentation.inspection.parts import require_background
from vision_uq.segmentation.inspection.rates import DECISIONS, RATES, Gates
from vision_uq.segmentation.inspection.regions import Region
from vision_uq.segmentation.quality.scoring import foreground
from vision_uq.segmentation.segmenter import Segmenter

# The cell of a frame's row that carries its rows of `objects.csv`. It is a list, so it is not in `frames.csv`.
_OBJECT_ROWS = "rows of objects"
_BOX = ("left", "top", "right", "bottom")


@dataclass(frozen=True)
class Inspector:
    """Without `gates` it makes no decisions. `pixel_size` is a pixel's side in millimetres."""

    classes: Sequence[str]
    calibration: InspectionCalibration
    gates: Gates | None
    pixel_size: float | None = None

    @classmethod
    def of(
        cls,
        model: Segmenter,
        samples: int,
        escapes: float | None = None,
        false_rejects: float | None = None,
        pixel_size: float | None = None,
    ) -> "Inspector | None":
        """None for a model that cannot inspect. That is an error if a rate or a pixel size is given."""
        calibration = model.calibration and model.calibration.for_samples(samples)
        if (escapes, false_rejects, pixel_size) != (None, None, None):
            require_background(model.classes)
            if calibration is None:
                raise not_calibrated_for(samples) if model.calibration else not_calibrated()
            calibration.require_inspection()
        if not (calibration and (inspection := calibration.inspection)):
            return None
        return cls(model.classes, inspection, inspection.usual_gates(escapes, false_rejects), pixel_size)

    def figures(self, result: SegmentationBatch) -> dict[str, Tensor]:
        """`presence` (B,), its `log_odds` (B,), `class_presence` (B, C), and with gates `decision` (B,)."""
        found = result.presence
        figures = {"presence": found.probability, "log_odds": found.log_odds, "class_presence": found.by_class}
        if self.gates:
            figures["decision"] = self.gates.decide(found.log_odds, result.within_calibration)
        return figures

    def maps(self, result: SegmentationBatch) -> dict[str, Tensor]:
        """Those (B, H, W) that `likely_regions` reads beside the labels."""
        anomaly = {"anomaly": result.maps["anomaly"]} if "anomaly" in result.maps else {}
        return {"raw_confidence": result._raw_confidence, **anomaly}

    def likely_regions(self, found: Arrays) -> list[tuple[Region, float]]:
        """Of one frame, from its `labels`, its `maps` and `within_calibration`."""
        photo = MarkedPhoto(self.classes, found["labels"], found["raw_confidence"], found.get("anomaly"))
        return photo.likely_regions(self.calibration, bool(found["within_calibration"]))

    def cells(self, found: Arrays, regions: Sequence[tuple[Region, float]]) -> dict[str, Any]:
        """One frame's cells of `frames.csv`, from its `figures` and its `likely_regions`."""
        cells: dict[str, Any] = {"decision": DECISIONS[found["decision"].item()]} if self.gates else {}
        by_class = found["class_presence"].tolist()
        cells |= {f"presence_{self.classes[index]}": by_class[index] for index in foreground(self.classes)}
        return cells | {"objects": len(regions)}

    def measurements(self, regions: Sequence[tuple[Region, float]]) -> dict[str, Any]:
        """The cells with the objects' sizes, and the one that carries their rows of `objects.csv`."""
        objects = objects_of(regions, self.classes, self.pixel_size)
        area, length = self._size_columns
        return {
            f"objects_{area}": sum(x.area for x in objects),
            f"objects_greatest_{length}": max((x.length for x in objects), default=0),
            _OBJECT_ROWS: [[x.name, x.probability, *x.box, x.area, x.length] for x in objects],
        }

    def write_objects(self, rows: Iterable[Mapping[str, Any]], path: Path) -> None:
        """A table with a row for each object, from the frames' rows."""
        columns = ("name", "frame", "class", "probability", *_BOX, *self._size_columns)
        cells = [(row["name"], row["frame"], *own) for row in rows for own in row[_OBJECT_ROWS]]
        if cells:
            write_csv(path, (dict(zip(columns, own, strict=True)) for own in cells))
        else:
            write_text(path, ",".join(columns) + "\r\n")

    def metadata(self) -> dict[str, Any]:
        """For an ONNX file: what its `decision` means, and the gates on the log odds at other rates."""
        supported = (self.calibration.gates(rate, rate) for rate in RATES if self.calibration.supports(rate, rate))
        metadata: dict[str, Any] = {"gates": {str(x.escapes): [x.passing, x.failing] for x in supported}}
        if gates := self.gates:
            metadata |= {"decisions": DECISIONS, "escapes": gates.escapes, "false_rejects": gates.false_rejects}
        return metadata

    @property
    def _size_columns(self) -> tuple[str, str]:
        return ("area", "length") if self.pixel_size is None else ("area_mm2", "length_mm")
