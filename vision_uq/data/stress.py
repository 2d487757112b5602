"""A test's frames under corruptions of rising strength."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vision_uq.data.corruptions import LEVELS, add_noise, blur, darken, fog, occlude
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.data.images import image_files, read_image
from vision_uq.runtime import processes
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.progress import track
from vision_uq.settings.commands import EvalSettings


class CorruptedFrames:
    """Construct it before any long work, since that checks the settings. `rows` selects its frames from the split."""

    def __init__(self, frames: Dataset, settings: EvalSettings) -> None:
        if unknown := [kind for kind in settings.stress.kinds if kind not in LEVELS]:
            raise ConfigError(f"Unknown kind '{unknown[0]}' in stress.kinds. Choose from: {', '.join(LEVELS)}.")
        self.rows = slice(None, None, settings.stress.every)
        self.amounts = {kind: LEVELS[kind][1] for kind in settings.stress.kinds}
        self.frames = frames[self.rows]
        self._seed = settings.seed % 2**32
        self._occluders: list[Path] = []
        if settings.stress.occluders:
            folder = Path(settings.stress.occluders).expanduser()
            self._occluders = image_files(folder) if folder.is_dir() else []
            if not self._occluders:
                raise DataError(f"stress.occluders must be a folder that holds photos, and {folder} is not.")

    def under(self, kind: str, amount: float) -> Iterator[Sample]:
        """This process's share of the frames."""

        def corrupted(index: int) -> Sample:
            sample = self.frames[index]
            rng = np.random.default_rng((self._seed, index))
            if kind == "occlusion":
                image = occlude(sample.image, amount, self._occluder(rng), rng)
            elif kind == "blur":
                image = blur(sample.image, amount)
            else:
                image = {"noise": add_noise, "fog": fog, "darkness": darken}[kind](sample.image, amount, rng)
            return replace(sample, image=image)

        own = range(len(self.frames))[processes.share()]
        return track(in_threads(corrupted, own), f"Testing under {kind} {amount:g}", len(own))

    def _occluder(self, rng: np.random.Generator) -> np.ndarray:
        if self._occluders:
            return read_image(self._occluders[rng.integers(len(self._occluders))])
        # Unmirrored, it would be a true view of the scene, and the photo would have two right answers.
        return self.frames[int(rng.integers(len(self.frames)))].image[:, ::-1]
