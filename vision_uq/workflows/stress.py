"""The pose test again, on ever more spoilt photos."""

from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.data.corruptions import LEVELS, blur, darken, occlude
from vision_uq.data.dataset import Dataset
from vision_uq.data.images import image_files, read_image
from vision_uq.errors import DataError
from vision_uq.progress import track
from vision_uq.relocalisation.metrics import spearman
from vision_uq.relocalisation.record import PARTS, PoseRecord
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.workflows.settings import EvalSettings


class StressTest:
    """Making one checks its settings, so make it before the long part."""

    def __init__(self, frames: Dataset, settings: EvalSettings) -> None:
        self._rows = slice(None, None, settings.stress.every)
        self._frames, self._settings = frames[self._rows], settings
        self._occluders: list[Path] = []
        if settings.stress.occluders:
            folder = Path(settings.stress.occluders).expanduser()
            self._occluders = image_files(folder) if folder.is_dir() else []
            if not self._occluders:
                raise DataError(f"stress.occluders must be a folder that holds photos, and {folder} is not.")

    def run(self, model: Relocaliser, clean: PoseRecord) -> dict[str, Any]:
        """By kind: figures at each amount, and Spearman over clean and spoilt frames together, weighing both alike."""
        clean, figures = clean.take(self._rows), {}
        for kind in self._settings.stress.kinds:
            spoilt = {amount: self._record(model, clean, kind, amount) for amount in LEVELS[kind][1]}
            pooled = [*[clean] * len(spoilt), *spoilt.values()]
            figures[kind] = {
                "levels": [_level(amount, record) for amount, record in {0.0: clean, **spoilt}.items()],
                **{
                    f"spearman_{part}": spearman(
                        np.concatenate([record.trace(part) for record in pooled]),
                        np.concatenate([record.error(part) for record in pooled]),
                    )
                    for part in PARTS
                },
            }
        return figures

    def _record(self, model: Relocaliser, clean: PoseRecord, kind: str, amount: float) -> PoseRecord:
        settings, results = self._settings, []
        for index, sample in enumerate(track(self._frames, f"Testing under {kind} {amount:g}")):
            rng = np.random.default_rng((settings.seed % 2**32, index))
            if kind == "occlusion":
                image = occlude(sample.image, amount, self._occluder(rng), rng)
            else:
                image = blur(sample.image, amount) if kind == "blur" else darken(sample.image, amount, rng)
            results.append(model.predict(image, settings.samples, settings.seed, sample.camera))
        return PoseRecord(results, clean.truth, clean.runs, clean.units)

    def _occluder(self, rng: np.random.Generator) -> np.ndarray:
        if self._occluders:
            return read_image(self._occluders[rng.integers(len(self._occluders))])
        # Unmirrored, it would be a true view of the scene, and the photo would have two right answers.
        return self._frames[int(rng.integers(len(self._frames)))].image[:, ::-1]


def _level(amount: float, record: PoseRecord) -> dict[str, float]:
    """Errors and standard deviations are medians, in the model's units and in degrees."""
    return {
        "amount": amount,
        "frames": len(record.results),
        **{field: float(record.column(field).mean()) for field in ("localised", "trusted")},
        **{f"{part}_error": float(np.median(record.error(part))) for part in PARTS},
        **{f"{part}_std": float(np.median(np.sqrt(record.trace(part)))) for part in PARTS},
    }
